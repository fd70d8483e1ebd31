# The unit tests of transport/, protocols/ and rpc/, in one program.
set(protocols ${PROJECT_SOURCE_DIR}/tests/protocols)
errand_add_idl(errand_unit_idl ${protocols}/echo.capnp SRC_PREFIX ${protocols})

add_executable(errand_unit
  main.cpp
  arbiter_test.cpp
  descriptors_test.cpp
  framing_test.cpp
  loop_test.cpp
  names_test.cpp
  parsing_test.cpp
  peer_process_test.cpp
  pools_test.cpp
  ring_test.cpp
  system_limits_test.cpp
  spin_policy_test.cpp
  timers_test.cpp
  ${protocols}/golden_messaging_test.cpp
  ${protocols}/golden_test.cpp
  ${protocols}/mock_peer.cpp
  ${protocols}/reuse_test.cpp
  ${protocols}/simulation_test.cpp
  ${protocols}/traversal_test.cpp
  ${protocols}/window_test.cpp
  ${protocols}/wire_test.cpp
  ../rpc/incoming_call_test.cpp
  ../rpc/memory_budget_test.cpp
  ../rpc/outgoing_call_test.cpp)
target_link_libraries(errand_unit PRIVATE errand_unit_idl errand_test_support Errand::sim)
errand_build_as_test(errand_unit)
add_test(NAME unit COMMAND errand_unit)

# The preset fuzz builds only errand_fuzz, and runs only the tests that have this prefix.
set(prefix "")
if(ERRAND_SANITIZE MATCHES fuzzer)
  set(prefix fuzz_)
endif()

# errand_add_pool_user(NAME FLAG) builds use_blocks.cpp with FLAG, and checks that correct use draws no report.
function(errand_add_pool_user name flag)
  add_executable(errand_${name} use_blocks.cpp)
  target_link_libraries(errand_${name} PRIVATE errand_transport)
  # The sanitizer checks a call of memset even from code that it did not compile.
  target_compile_options(errand_${name} PRIVATE -fno-builtin ${flag})
  target_link_options(errand_${name} PRIVATE -fsanitize=address)
  add_test(NAME ${prefix}${name} COMMAND errand_${name})
  add_dependencies(errand_fuzz errand_${name})
endfunction()

if(ERRAND_SANITIZE MATCHES address)
  errand_add_pool_user(poison_sanitized_user -fsanitize=address)
  errand_add_pool_user(poison_unsanitized_user -fno-sanitize=address)
  add_test(NAME ${prefix}poison_use_after_give COMMAND errand_poison_sanitized_user misuse)
  set_tests_properties(${prefix}poison_use_after_give PROPERTIES
    PASS_REGULAR_EXPRESSION "AddressSanitizer: use-after-poison")
elseif(NOT ERRAND_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT CMAKE_CROSSCOMPILING)
  # Only g++ always comes with the sanitizer's library.
  errand_add_pool_user(poison_sanitized_user -fsanitize=address)
endif()
