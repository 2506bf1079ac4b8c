# The binaries that only the Python package uses.

# An extension module on the stable ABI, so one wheel serves Python 3.11 and up.
function(pykernels_add_extension name)
  add_library(${name} MODULE ${ARGN})
  target_compile_definitions(${name} PRIVATE Py_LIMITED_API=0x030B0000)
  target_include_directories(${name} PRIVATE csrc)
  target_link_libraries(${name} PRIVATE pykernels Python::Module ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES
    PREFIX "" SUFFIX .abi3.so INSTALL_RPATH "$ORIGIN/lib"
    C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
  install(TARGETS ${name} LIBRARY DESTINATION .)
endfunction()

set(cffi_script "${PROJECT_SOURCE_DIR}/csrc/python/build_cffi.py")
file(GLOB cffi_scripts CONFIGURE_DEPENDS csrc/python/*.py)
add_custom_command(
  OUTPUT _cffi.c
  COMMAND Python::Interpreter "${cffi_script}" _cffi.c
  # cffi leaves an unchanged file alone, which would look out of date for ever.
  COMMAND "${CMAKE_COMMAND}" -E touch _cffi.c
  DEPENDS ${cffi_scripts} ${public_headers}
  VERBATIM)
pykernels_add_extension(_cffi "${PROJECT_BINARY_DIR}/_cffi.c")
# Under the stable ABI, Python.h leaves out these two, which cffi counts on.
target_compile_options(_cffi PRIVATE -D_GNU_SOURCE=1 "SHELL:-include string.h" "SHELL:-include alloca.h")

file(GLOB_RECURSE native_sources CONFIGURE_DEPENDS csrc/python/*.cpp)
pykernels_add_extension(_native ${native_sources})
set_source_files_properties(csrc/python/module.cpp PROPERTIES
  COMPILE_DEFINITIONS PK_RELEASE="${PROJECT_VERSION}")
include(cmake/PythonHeaders.cmake)
# DLPack has no wheel of its own. Its makers ship the header in one of which nothing else is used.
pykernels_use_header(_native dlpack/dlpack.h tvm_ffi/include "apache-tvm-ffi>=0.1")
pykernels_use_header(_native numpy/ndarraytypes.h numpy/_core/include "numpy>=2")

file(GLOB_RECURSE bench_sources CONFIGURE_DEPENDS csrc/bench/*.cpp)
add_library(pykernels_bench MODULE ${bench_sources})
target_include_directories(pykernels_bench PRIVATE csrc)
target_link_libraries(pykernels_bench PRIVATE pykernels Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(pykernels_bench PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS pykernels_bench LIBRARY DESTINATION lib)
