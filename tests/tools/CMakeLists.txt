# The errand command and the examples, run as a user would run them.
find_package(Boost REQUIRED COMPONENTS unit_test_framework)
add_executable(errand_tools_test command_test.cpp examples_test.cpp program.cpp replicated_kv_test.cpp)
target_include_directories(errand_tools_test PRIVATE ${PROJECT_SOURCE_DIR}/tools/errand)
target_compile_definitions(errand_tools_test PRIVATE BOOST_TEST_DYN_LINK
  BIN_DIR="$<TARGET_FILE_DIR:errand_command>" SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(errand_tools_test PRIVATE -O0) # It spends longer compiling than running.
target_link_libraries(errand_tools_test PRIVATE Boost::unit_test_framework errand_echo_idl kv_idl replicated_kv_idl)
add_dependencies(errand_tools_test errand_command hello_client hello_server kv_client kv_server shout
  replicated_kv_client replicated_kv_server)

foreach(suite usage serve ping info bench hello kv_store replicated_kv shout)
  add_test(NAME tools_${suite} COMMAND errand_tools_test --run_test=${suite})
endforeach()
