# The errand command (docs/cli.md).
find_package(CLI11 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

errand_add_idl(errand_echo_idl echo.capnp)

# Optimising CLI11 takes far longer than it could ever save. The linker gives everybody the first copy of an inline
# function that it sees. As an archive this comes after the command's objects, but still before Errand's libraries, so
# nothing here may use an inline function of their hot paths.
add_library(errand_command_usage STATIC usage/flags.cpp usage/inspecting.cpp usage/main.cpp usage/measuring.cpp)
target_compile_definitions(errand_command_usage PRIVATE ERRAND_VERSION="${PROJECT_VERSION}")
target_compile_options(errand_command_usage PRIVATE -O0)
target_link_libraries(errand_command_usage PRIVATE errand_transport PkgConfig::ERRAND_CAPNP_RPC CLI11::CLI11)

add_library(errand_command_peer OBJECT
  check/report.cpp
  files.cpp
  json/field_path.cpp
  json/json.cpp
  json/params.cpp
  json/results.cpp
  node_options.cpp
  peer/call.cpp
  peer/client.cpp
  peer/downloads.cpp
  peer/health.cpp
  peer/list.cpp
  peer/local_schema.cpp
  peer/progress.cpp
  peer/statistics.cpp
  schema/source.cpp
  schema/source_names.cpp
  table.cpp)
target_link_libraries(errand_command_peer PRIVATE errand_echo_idl Errand::dynamic nlohmann_json::nlohmann_json)

add_executable(errand_command
  bench.cpp
  bench/cache.cpp
  bench/cache_lines.cpp
  bench/echo_clients.cpp
  bench/lines.cpp
  bench/load.cpp
  bench/measure.cpp
  bench/message_lines.cpp
  bench/overload.cpp
  bench/rpc_lines.cpp
  bench/scale.cpp
  bench/server_process.cpp
  bench/sweep.cpp
  bench/trial.cpp
  bench/workload_lines.cpp
  check/check.cpp
  check/examine.cpp
  check/service.cpp
  echo_service.cpp
  info.cpp
  ping.cpp
  serve.cpp)
set_target_properties(errand_command PROPERTIES OUTPUT_NAME errand)
target_link_libraries(errand_command PRIVATE errand_command_usage errand_command_peer errand_echo_idl errand_workloads
  Errand::libevent)
target_compile_definitions(errand_command PRIVATE $<$<BOOL:${ERRAND_TLS}>:ERRAND_TLS>)

foreach(target errand_command_usage errand_command_peer errand_command)
  target_include_directories(${target} PRIVATE .)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${ERRAND_UNITY} UNITY_BUILD_BATCH_SIZE 40)
endforeach()
