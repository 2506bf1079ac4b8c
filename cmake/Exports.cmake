# pykernels_add_library(target CORE objects HEADERS header...)
#
# Links the core objects into a libpykernels.so that exports the functions declared in the headers
# and nothing else. A declaration must start in the first column, with its name on that line.
function(pykernels_add_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" CORE HEADERS)

  set(names "")
  foreach(header IN LISTS arg_HEADERS)
    file(READ "${header}" text)
    string(REGEX MATCHALL "\n[a-z][A-Za-z0-9_ *]*[ *](pk_|_[A-Z])[A-Za-z0-9_]*\\(" found "${text}")
    list(TRANSFORM found REPLACE ".*[ *]([A-Za-z0-9_]+)\\($" "    \\1")
    list(APPEND names ${found})
  endforeach()
  list(JOIN names ";\n" exported)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/${target}.map")
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map.in" "${script}" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${arg_HEADERS})

  add_library(${target} SHARED)
  target_link_libraries(${target} PRIVATE ${arg_CORE})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME pykernels LINK_DEPENDS "${script}")
  target_link_options(${target} PRIVATE
    "LINKER:--version-script=${script}"
    # Another library in the process may export the flat names with another struct layout.
    LINKER:-Bsymbolic
    # Worker threads, fork handlers and driver callbacks outlive a dlclose.
    LINKER:-z,nodelete)
endfunction()
