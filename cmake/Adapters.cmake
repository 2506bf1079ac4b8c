# The drop-in libraries: folders of csrc/adapters, over the public API alone.

# pykernels_add_adapter(name [DESCRIPTION text] EXPORTS pattern...)
#
# Builds and installs libpykernels_NAME.so, the target pykernels::NAME and pykernels-NAME.pc.
# `pykernels config` finds an adapter by that last file. One with no DESCRIPTION is private to the
# package, and gets only the library.
function(pykernels_add_adapter name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" DESCRIPTION EXPORTS)
  set(target pykernels_${name})

  list(JOIN arg_EXPORTS ";\n" exported)
  set(script "${PROJECT_BINARY_DIR}/${target}.map")
  configure_file(cmake/exports.map.in "${script}" @ONLY)

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/adapters/${name}/*.cpp)
  add_library(${target} SHARED ${sources})
  add_library(pykernels::${name} ALIAS ${target})
  target_link_libraries(${target} PUBLIC pykernels PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} INSTALL_RPATH "$ORIGIN" LINK_DEPENDS "${script}")
  target_link_options(${target} PRIVATE
    "LINKER:--version-script=${script}"
    # An adapter may reach libpykernels only through dlsym, and must still load it.
    LINKER:--no-as-needed
    # An adapter may hold the only handle of a pool.
    LINKER:-z,nodelete)
  if(NOT arg_DESCRIPTION)
    install(TARGETS ${target} LIBRARY DESTINATION lib)
    return()
  endif()
  install(TARGETS ${target} EXPORT pykernels LIBRARY DESTINATION lib)

  configure_file(cmake/adapter.pc.in pykernels-${name}.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/pykernels-${name}.pc" DESTINATION lib/pkgconfig)
endfunction()

pykernels_add_adapter(cp2k
  DESCRIPTION "CP2K's offload memory pool, served by pykernels"
  EXPORTS "offload_mempool_*")
pykernels_add_adapter(cudalight
  DESCRIPTION "CudaLight's memory manager, served by pykernels"
  EXPORTS "_[A-Y]*") # not _Z, which starts the names of C++
pykernels_add_adapter(torch EXPORTS "pk_torch_*")
set_property(TARGET pykernels_torch PROPERTY THROWS_TO_CALLER ON)
