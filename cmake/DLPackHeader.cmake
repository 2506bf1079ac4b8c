# Sets dlpack_include to a folder with dlpack/dlpack.h. DLPack has no wheel of its own; its makers
# ship the header in apache-tvm-ffi, of which nothing else is used. The result is not cached, because
# pip's isolated build environments are gone by the next build.

execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
  OUTPUT_VARIABLE candidates)
list(TRANSFORM candidates APPEND /tvm_ffi/include)

set(dlpack_include "")
foreach(folder IN LISTS candidates)
  if(EXISTS "${folder}/dlpack/dlpack.h")
    set(dlpack_include "${folder}")
    break()
  endif()
endforeach()

if(NOT dlpack_include)
  list(JOIN candidates "\n  " searched)
  message(FATAL_ERROR
    "DLPack's dlpack.h was not found. Run\n"
    "  pip install 'apache-tvm-ffi>=0.1'\n"
    "These folders were searched:\n  ${searched}")
endif()
message(STATUS "Using dlpack.h from ${dlpack_include}")
