# Test rigs and suites.

add_test(NAME layers COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/layers.cmake)
add_test(NAME layers_rejects_violations COMMAND ${CMAKE_COMMAND} -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}
                                                -P ${CMAKE_CURRENT_SOURCE_DIR}/layers_test.cmake)

# Tests spend longer compiling than running, and most of that on the same headers.
function(errand_build_as_test target)
  # g++ takes the files of a batch for headers, in which a fixture must not be in an unnamed namespace.
  target_compile_options(${target} PRIVATE -O0 $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${ERRAND_UNITY} UNITY_BUILD_BATCH_SIZE 12)
endfunction()

# Where RDMA runs slowest, the conformance suites that ask little of a link are left to the full run.
set(above_links actor_scope actors budgets clusters depth durations lifetimes logs metadata multitudes pipelining
  references slow_handlers statistics streams supervision tasks tracing unfetched)
list(JOIN above_links "," above_links)
set(only_link_suites --run_test=!${above_links})
if(ERRAND_SANITIZE AND NOT DEFINED ENV{ERRAND_TEST_FULL})
  set(fewer_if_sanitized ${only_link_suites})
endif()

add_subdirectory(support)
add_subdirectory(conformance)
add_subdirectory(cuda)
add_subdirectory(tls)
if(ERRAND_RDMA)
  add_subdirectory(nic)
  add_subdirectory(rdma)
  add_subdirectory(mlx5)
endif()
add_subdirectory(cluster)
add_subdirectory(dynamic)
add_subdirectory(fuzz)
add_subdirectory(idl)
add_subdirectory(packaging)
add_subdirectory(threads)
if(ERRAND_BUILD_TOOLS)
  add_subdirectory(tools)
  if(ERRAND_PYTHON)
    add_subdirectory(python)
  endif()
endif()
add_subdirectory(sim)
add_subdirectory(stock)
add_subdirectory(transport)
add_subdirectory(docs)
