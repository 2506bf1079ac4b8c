# Compiler and linker settings for every target. There is no -march: SIMD code is chosen at run time.

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "pykernels runs only on Linux, and this system is ${CMAKE_SYSTEM_NAME}.")
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(PYKERNELS_CCACHE ccache)
if(PYKERNELS_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_C_COMPILER_LAUNCHER "${PYKERNELS_CCACHE}")
  set(CMAKE_CXX_COMPILER_LAUNCHER "${PYKERNELS_CCACHE}")
endif()

add_compile_options(-fno-semantic-interposition "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
if(PYKERNELS_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror>")
  add_link_options(-Werror)
endif()

# RUNPATH rather than RPATH, so that LD_LIBRARY_PATH can substitute the sim build of the library.
add_link_options(LINKER:--enable-new-dtags)

# Except into a target whose exceptions other libraries catch, which must share their runtime.
if(PYKERNELS_STATIC_LIBSTDCXX)
  add_link_options("$<$<NOT:$<BOOL:$<TARGET_PROPERTY:THROWS_TO_CALLER>>>:-static-libstdc++>"
                   LINKER:--exclude-libs,ALL LINKER:--gc-sections)
endif()

if(PYKERNELS_SANITIZE)
  add_compile_options(-fsanitize=${PYKERNELS_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -O1 -g1 -UNDEBUG)
  add_link_options(-fsanitize=${PYKERNELS_SANITIZE})
endif()

set(lto_works OFF)
if(PYKERNELS_LTO AND NOT PYKERNELS_SANITIZE)
  include(CheckIPOSupported)
  check_ipo_supported(RESULT lto_works LANGUAGES CXX)
endif()

function(pykernels_use_lto target)
  set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${lto_works})
endfunction()
