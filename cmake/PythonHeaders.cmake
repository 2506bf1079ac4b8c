# Adds to a target's include path the folder in which a Python package ships a C header. The result is
# not cached, because pip's isolated build environments are gone by the next build.
function(pykernels_use_header target header folder_in_package requirement)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
    OUTPUT_VARIABLE candidates)
  list(TRANSFORM candidates APPEND "/${folder_in_package}")
  foreach(folder IN LISTS candidates)
    if(EXISTS "${folder}/${header}")
      message(STATUS "Using ${header} from ${folder}")
      target_include_directories(${target} SYSTEM PRIVATE "${folder}")
      return()
    endif()
  endforeach()
  list(JOIN candidates "\n  " searched)
  message(FATAL_ERROR
    "${header} was not found. Run\n"
    "  pip install '${requirement}'\n"
    "These folders were searched:\n  ${searched}")
endfunction()
