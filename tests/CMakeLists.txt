file(GLOB_RECURSE sim_sources CONFIGURE_DEPENDS sim/*.cpp)
add_library(pykernels_sim_objects OBJECT ${sim_sources})
target_include_directories(pykernels_sim_objects PUBLIC .)
target_link_libraries(pykernels_sim_objects PUBLIC pykernels_checked)

# It has the real library's name, so that LD_LIBRARY_PATH can put it under an installed package.
pykernels_add_library(pykernels_sim CORE pykernels_checked
                      HEADERS ${public_headers} "${CMAKE_CURRENT_SOURCE_DIR}/sim/sim.h")
target_link_libraries(pykernels_sim PRIVATE pykernels_sim_objects)
set_target_properties(pykernels_sim PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/sim")

set(PYKERNELS_TEST_FILES "*.cpp" CACHE STRING "Patterns for the files of tests/cpp in pk_tests")
list(TRANSFORM PYKERNELS_TEST_FILES PREPEND cpp/ OUTPUT_VARIABLE test_patterns)
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS cpp/support/*.cpp ${test_patterns})
add_executable(pk_tests ${test_sources})
target_include_directories(pk_tests PRIVATE cpp)
target_link_libraries(pk_tests PRIVATE pykernels_checked pykernels_sim_objects)
set_target_properties(pk_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
# The tests' own code takes longer to optimize than to run.
target_compile_options(pk_tests PRIVATE -O1)

foreach(backend cpu sim)
  add_test(NAME ${backend} COMMAND pk_tests)
  set_tests_properties(${backend} PROPERTIES ENVIRONMENT PYKERNELS_BACKEND=${backend})
endforeach()

# For the fault sweep; see cpp/support/host_faults.h, cpp/support/pool_audit.cpp and cpp/sweep/test_sweep.cpp.
target_link_options(pk_tests PRIVATE
                    "LINKER:--wrap=mmap,--wrap=munmap,--wrap=mprotect,--wrap=pthread_create")
set_property(SOURCE cpp/support/pool_audit.cpp PROPERTY COMPILE_OPTIONS -fno-access-control)
set_property(SOURCE cpp/sweep/test_sweep.cpp PROPERTY COMPILE_DEFINITIONS
             "PUBLIC_INCLUDE=\"${public_include}\"")
