# The unit tests of transport/ and protocols/, in one program.
set(protocols ${PROJECT_SOURCE_DIR}/tests/protocols)
errand_add_idl(errand_unit_idl ${protocols}/echo.capnp SRC_PREFIX ${protocols})

add_executable(errand_unit
  main.cpp
  answer_time_test.cpp
  arbiter_test.cpp
  duplex_test.cpp
  feed_test.cpp
  framing_test.cpp
  hasty_reads_test.cpp
  large_copy_test.cpp
  lull_test.cpp
  names_test.cpp
  parsing_test.cpp
  pools_test.cpp
  ring_test.cpp
  timers_test.cpp
  ${protocols}/golden_messaging_test.cpp
  ${protocols}/golden_test.cpp
  ${protocols}/mock_peer.cpp
  ${protocols}/reuse_test.cpp
  ${protocols}/simulation_test.cpp
  ${protocols}/wire_test.cpp)
target_link_libraries(errand_unit PRIVATE errand_unit_idl errand_test_support Errand::sim)
errand_build_as_test(errand_unit)
add_test(NAME unit COMMAND errand_unit)
