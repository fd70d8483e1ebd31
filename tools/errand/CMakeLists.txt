# The errand command (docs/cli.md).
find_package(CLI11 REQUIRED)

errand_add_idl(errand_echo_idl echo.capnp)

add_executable(errand_command
  bench.cpp
  bench/lines.cpp
  bench/load.cpp
  bench/measure.cpp
  bench/message_lines.cpp
  bench/rpc_lines.cpp
  bench/scale.cpp
  bench/server_process.cpp
  bench/sweep.cpp
  bench/trial.cpp
  bench/workloads.cpp
  echo_service.cpp
  info.cpp
  main.cpp
  ping.cpp
  serve.cpp)
set_target_properties(errand_command PROPERTIES OUTPUT_NAME errand)
target_include_directories(errand_command PRIVATE .)
target_compile_definitions(errand_command PRIVATE ERRAND_VERSION="${PROJECT_VERSION}")
target_link_libraries(errand_command PRIVATE errand_echo_idl Errand::libevent CLI11::CLI11)
# Optimising CLI11 takes far longer than it could ever save.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
