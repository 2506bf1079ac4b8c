cmake_minimum_required(VERSION 3.20...4.1)
project(pykernels VERSION 0.3.0 LANGUAGES C CXX)

option(PYKERNELS_PYTHON "Build the Python extensions and the benchmark's library" ON)
option(PYKERNELS_TESTS "Build pk_tests and the library with the sim backend" OFF)
option(PYKERNELS_LTO "Optimize the library across source files" ON)
option(PYKERNELS_WERROR "Treat warnings as errors" OFF)
option(PYKERNELS_STATIC_LIBSTDCXX "Link libstdc++ in, for machines whose own is older" OFF)
set(PYKERNELS_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

include(cmake/Toolchain.cmake)
include(cmake/Exports.cmake)

find_package(Threads REQUIRED)
if(PYKERNELS_PYTHON)
  find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
  if(NOT Python_FOUND)
    message(FATAL_ERROR "Python 3.11 or later was not found, or it has no Python.h. Install its "
            "headers (python3-dev or python3-devel), or pass -DPYKERNELS_PYTHON=OFF to build only "
            "the C library.")
  endif()
else()
  find_package(Python QUIET COMPONENTS Interpreter) # only to ask it for cuda.h
endif()
include(cmake/CudaHeaders.cmake)

set(public_include "${PROJECT_SOURCE_DIR}/csrc/include")
set(public_headers "${public_include}/pykernels.h" "${public_include}/pykernels/flat.h")

set(core_folders base backend stream heap pool workspace share copy file suspend pin api)
list(TRANSFORM core_folders REPLACE ".+" "csrc/\\0/*.cpp" OUTPUT_VARIABLE core_patterns)
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS ${core_patterns})
function(pykernels_add_core target)
  add_library(${target} OBJECT ${core_sources})
  target_include_directories(${target} PUBLIC csrc "${public_include}")
  target_link_libraries(${target} PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
endfunction()
pykernels_add_core(pykernels_core)
pykernels_use_lto(pykernels_core)
# Their hundreds of loops are called through a table, and every link would optimize them again.
set_property(SOURCE csrc/copy/host/convert.cpp csrc/copy/host/convert_avx2.cpp
             PROPERTY COMPILE_OPTIONS -fno-lto)

# In the library only the CUDA backend can see cuda.h, which keeps everything else behind the seam.
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS csrc/backend/cuda/*.cpp)
set_property(SOURCE ${cuda_sources} PROPERTY COMPILE_OPTIONS "-isystem${cuda_include}")

# The checked-in PTX, as a string literal.
set(ptx_file "${PROJECT_SOURCE_DIR}/csrc/kernels/kernels.ptx")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${ptx_file}")
file(READ "${ptx_file}" ptx)
file(CONFIGURE OUTPUT generated/kernels.ptx.inc CONTENT "R\"ptx(@ptx@)ptx\"\n" @ONLY)
set_property(SOURCE csrc/backend/cuda/cuda_kernels.cpp PROPERTY INCLUDE_DIRECTORIES
             "${PROJECT_BINARY_DIR}/generated")

pykernels_add_library(pykernels CORE pykernels_core HEADERS ${public_headers})
pykernels_use_lto(pykernels)
target_include_directories(pykernels INTERFACE
                           "$<BUILD_INTERFACE:${public_include}>" "$<INSTALL_INTERFACE:include>")
add_library(pykernels::pykernels ALIAS pykernels)

include(cmake/Adapters.cmake)
include(cmake/Preload.cmake)
include(cmake/Install.cmake)
if(PYKERNELS_PYTHON)
  include(cmake/PythonModules.cmake)
endif()
if(PYKERNELS_TESTS)
  # The same again with its assertions, for pk_tests and the sim build. What is installed has none.
  pykernels_add_core(pykernels_checked)
  target_compile_definitions(pykernels_checked PUBLIC PK_CHECKED)
  target_compile_options(pykernels_checked PRIVATE -O1)
  # Or clang-tidy would read each file twice.
  set_target_properties(pykernels_core PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  enable_testing()
  add_subdirectory(tests)
endif()
