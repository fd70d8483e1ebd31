# The errand command and the examples, run as a user would run them.
find_package(Boost REQUIRED COMPONENTS unit_test_framework)
errand_add_idl(errand_shop_idl shop.capnp)

add_executable(errand_tools_test
  program.cpp # First, since it defines main.
  command_test.cpp examples_test.cpp gateway_test.cpp reflection_test.cpp replicated_kv_test.cpp
  settings_test.cpp)
errand_build_as_test(errand_tools_test)
target_include_directories(errand_tools_test PRIVATE ${PROJECT_SOURCE_DIR}/tools/errand ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(errand_tools_test PRIVATE BOOST_TEST_DYN_LINK $<$<BOOL:${ERRAND_TLS}>:ERRAND_TLS>
  BIN_DIR="$<TARGET_FILE_DIR:errand_command>" SOURCE_DIR="${PROJECT_SOURCE_DIR}" INCLUDE_DIR="${ERRAND_INCLUDE_DIR}"
  CAPNP="$<TARGET_FILE:Errand::capnp>")
target_link_libraries(errand_tools_test PRIVATE Boost::unit_test_framework errand_echo_idl errand_shop_idl kv_idl
  replicated_kv_idl)
add_dependencies(errand_tools_test errand_command hello_client hello_server http_gateway kv_client kv_server
  replicated_kv_client replicated_kv_server shout)

foreach(suite usage serve ping info bench reflection settings hello http_gateway kv_store replicated_kv shout)
  add_test(NAME tools_${suite} COMMAND errand_tools_test --run_test=${suite})
endforeach()

# The limits hold for the release preset's compiler and flags, on x86-64.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND CMAKE_BUILD_TYPE STREQUAL Release
   AND CMAKE_CXX_FLAGS_RELEASE MATCHES -O2 AND ERRAND_UNITY AND NOT ERRAND_SANITIZE AND NOT BUILD_SHARED_LIBS)
  add_test(NAME instruction_counts COMMAND ${PROJECT_SOURCE_DIR}/tools/scripts/counts --check ${PROJECT_BINARY_DIR})
  if(ERRAND_RDMA)
    add_test(NAME mlx5_call_instructions
      COMMAND ${PROJECT_SOURCE_DIR}/tests/nic/run ${PROJECT_SOURCE_DIR}/tests/mlx5/call_instructions)
    set_tests_properties(mlx5_call_instructions PROPERTIES LABELS nic ENVIRONMENT ERRAND_BUILD_DIR=${PROJECT_BINARY_DIR})
  endif()
endif()
