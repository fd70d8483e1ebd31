# Test rigs and suites.

add_test(NAME layers COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/layers.cmake)
add_test(NAME layers_rejects_violations COMMAND ${CMAKE_COMMAND} -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}
                                                -P ${CMAKE_CURRENT_SOURCE_DIR}/layers_test.cmake)
add_subdirectory(support)
add_subdirectory(conformance)
add_subdirectory(tls)
add_subdirectory(nic)
if(ERRAND_RDMA)
  add_subdirectory(rdma)
endif()
add_subdirectory(idl)
add_subdirectory(threads)
if(ERRAND_BUILD_TOOLS)
  add_subdirectory(tools)
endif()
add_subdirectory(sim)
add_subdirectory(transport)
