# The unit tests of transport/ and protocols/, in one program.
set(protocols ${PROJECT_SOURCE_DIR}/tests/protocols)
errand_add_idl(errand_unit_idl ${protocols}/echo.capnp SRC_PREFIX ${protocols})

add_executable(errand_unit
  arbiter_test.cpp
  framing_test.cpp
  main.cpp
  names_test.cpp
  parsing_test.cpp
  pools_test.cpp
  ring_test.cpp
  timers_test.cpp
  ${protocols}/mock_peer.cpp
  ${protocols}/simulation_test.cpp
  ${protocols}/wire_test.cpp)
target_link_libraries(errand_unit PRIVATE errand_unit_idl errand_test_support Errand::sim)
target_compile_options(errand_unit PRIVATE -O0) # It spends longer compiling than running.
target_precompile_headers(errand_unit PRIVATE <support/checks.h> <random>)
set_source_files_properties(main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
add_test(NAME unit COMMAND errand_unit)
