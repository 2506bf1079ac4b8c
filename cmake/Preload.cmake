# libpykernels_preload.so. It enters every process of a job, so it links only libc: no C++ runtime,
# and not the library, which it loads at need.

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  message(STATUS "No preload library: its dlsym has no assembly for ${CMAKE_SYSTEM_PROCESSOR}.")
  return()
endif()

set(exported "    dlsym;\n    dl_iterate_phdr;\n    __gmon_start__")
set(script "${PROJECT_BINARY_DIR}/pykernels_preload.map")
configure_file(cmake/exports.map.in "${script}" @ONLY)

file(GLOB preload_sources CONFIGURE_DEPENDS csrc/adapters/preload/*.cpp)
add_library(pykernels_preload SHARED ${preload_sources})
target_include_directories(pykernels_preload PRIVATE "${public_include}")
target_include_directories(pykernels_preload SYSTEM PRIVATE "${cuda_include}")
target_compile_options(pykernels_preload PRIVATE
  -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-lto -U_GLIBCXX_ASSERTIONS
  # Or a loop might become a call of libc, which a sanitizer takes over before it is ready.
  -fno-builtin
  # The library must load under musl too, which lacks glibc's checked functions, and on aarch64 the
  # library that holds the stack guard.
  -U_FORTIFY_SOURCE $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},aarch64>:-fno-stack-protector>)
target_link_libraries(pykernels_preload PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(pykernels_preload PROPERTIES LINK_DEPENDS "${script}")
target_link_options(pykernels_preload PRIVATE
  "LINKER:--version-script=${script}" LINKER:--as-needed LINKER:-z,nodelete)
install(TARGETS pykernels_preload LIBRARY DESTINATION lib)
