# The conformance suite (docs/conformance.md): one program, run once for each variant.
errand_add_idl(errand_probe_idl probe.capnp objects.capnp)

add_executable(errand_conformance
  foreign_listener.cpp
  load.cpp
  main.cpp
  host_loop.cpp
  prober.cpp
  rig.cpp
  spy.cpp
  worker_rig.cpp
  active_messages_test.cpp
  actor_scope_test.cpp
  actors_test.cpp
  answers_test.cpp
  awaited_messages_test.cpp
  budgets_test.cpp
  calls_test.cpp
  cancellation_test.cpp
  closing_test.cpp
  clusters_test.cpp
  costs_test.cpp
  crashes_test.cpp
  crowds_test.cpp
  datatypes_test.cpp
  depth_test.cpp
  drivers_test.cpp
  durations_test.cpp
  extremes_test.cpp
  failures_test.cpp
  files_test.cpp
  forwarding_test.cpp
  golden_shm_test.cpp
  guest_test.cpp
  isolation_test.cpp
  lifecycle_test.cpp
  limits_test.cpp
  loops_test.cpp
  memory_test.cpp
  metadata_test.cpp
  node_messaging_test.cpp
  multitudes_test.cpp
  observability_test.cpp
  one_way_test.cpp
  odd_hosts_test.cpp
  payloads_test.cpp
  ping_pong_test.cpp
  privacy_test.cpp
  reach_test.cpp
  reading_test.cpp
  remote_memory_test.cpp
  references_test.cpp
  scatter_test.cpp
  shortage_test.cpp
  slow_handlers_test.cpp
  soak_test.cpp
  stages_test.cpp
  streams_test.cpp
  supervision_test.cpp
  tags_test.cpp
  tasks_test.cpp
  tracing_test.cpp
  unfetched_test.cpp
  wake_ups_test.cpp
  workers_test.cpp
)
target_link_libraries(errand_conformance PRIVATE errand_probe_idl errand_test_support Errand::libevent
  Errand::asio Errand::libuv Errand::sim)
errand_build_as_test(errand_conformance)
set(operator_new _Znwm)
foreach(function epoll_wait memcpy memmove process_vm_readv recv recvmsg send sendmsg ${operator_new})
  target_link_options(errand_conformance PRIVATE LINKER:--wrap=${function}) # For spy.cpp.
endforeach()
target_link_options(errand_conformance PRIVATE LINKER:--wrap=pread,--wrap=pwrite) # For files_test.cpp.

# errand_add_conformance(NAME [ENV NAME=VALUE...] [SUITES only_x...] [WRAPPER COMMAND...] [LABELS LABEL...]
#                        [ARGS BOOST_TEST_ARGUMENT...] [ALIKE]) adds the test conformance_NAME.
# One that is ALIKE runs much the same code as another, so under a sanitizer it is left to the full run.
function(errand_add_conformance name)
  cmake_parse_arguments(PARSE_ARGV 1 arg ALIKE "" "ENV;SUITES;WRAPPER;LABELS;ARGS")
  if(arg_ALIKE AND ERRAND_SANITIZE)
    list(APPEND arg_LABELS full)
  endif()
  list(JOIN arg_SUITES "," suites)
  add_test(NAME conformance_${name} COMMAND ${arg_WRAPPER} $<TARGET_FILE:errand_conformance> ${arg_ARGS})
  list(APPEND arg_ENV ERRAND_TEST_SUITES=${suites} ERRAND_BUILD_DIR=${PROJECT_BINARY_DIR})
  set_tests_properties(conformance_${name} PROPERTIES ENVIRONMENT "${arg_ENV}" LABELS "${arg_LABELS}")
endfunction()

errand_add_conformance(promtool SUITES only_promtool ARGS --run_test=only_promtool)
errand_add_conformance(tcp4 SUITES only_tcp ENV ERRAND_TRANSPORTS=tcp)
errand_add_conformance(tcp6 ALIKE SUITES only_tcp ENV ERRAND_TRANSPORTS=tcp "ERRAND_TEST_LISTEN=[::1]:0")
errand_add_conformance(unix ALIKE SUITES only_tcp ENV ERRAND_TRANSPORTS=tcp ERRAND_TEST_LISTEN=unix)
errand_add_conformance(shm SUITES only_shm ENV ERRAND_TRANSPORTS=shm,tcp)
errand_add_conformance(shm_ring_copy ALIKE ENV ERRAND_TRANSPORTS=shm,tcp ERRAND_SHM_PROCESS_READ=off)

# Users run their own programs under Valgrind, so a call must give it nothing to report.
if(NOT ERRAND_SANITIZE)
  set(memcheck WRAPPER valgrind -q --error-exitcode=1 ARGS --run_test=answers/a_bulk*)
  errand_add_conformance(valgrind_tcp ${memcheck} ENV ERRAND_TRANSPORTS=tcp)
  errand_add_conformance(valgrind_shm ${memcheck} ENV ERRAND_TRANSPORTS=shm,tcp)
endif()

# The namespaces end with the test, and so does every process in them.
set(in_namespaces SUITES only_namespaces ARGS --run_test=only_namespaces
  WRAPPER unshare --map-root-user --net --pid --fork --kill-child --mount-proc)
set(apart ERRAND_TRANSPORTS=shm,tcp ERRAND_TEST_LISTEN=unix)
errand_add_conformance(namespaces ${in_namespaces} ENV ${apart})

# The situations of docs/reliability.md at their full size.
errand_add_conformance(full_namespaces ${in_namespaces} LABELS full ENV ${apart} ERRAND_TEST_FULL=1)
set(full_suites budgets,cancellation,closing,crashes,crowds,extremes,forwarding,multitudes,slow_handlers,wake_ups)
errand_add_conformance(full_tcp LABELS full ARGS --run_test=${full_suites}
  ENV ERRAND_TRANSPORTS=tcp ERRAND_TEST_FULL=1)
errand_add_conformance(full_shm LABELS full SUITES only_shm ARGS --run_test=${full_suites},only_shm
  ENV ERRAND_TRANSPORTS=shm,tcp ERRAND_TEST_FULL=1)
set_tests_properties(conformance_full_tcp conformance_full_shm PROPERTIES RESOURCE_LOCK 8_GiB_of_memory)

# The same for another transport.
function(errand_add_full_size name)
  if(NOT ERRAND_SANITIZE)
    errand_add_conformance(full_size_${name} ${ARGN} LABELS full ENV ERRAND_TEST_FULL=1
      ARGS --run_test=cancellation,closing,crashes,crowds,extremes,wake_ups)
    set_tests_properties(conformance_full_size_${name} PROPERTIES RESOURCE_LOCK 8_GiB_of_memory)
  endif()
endfunction()
errand_add_full_size(shm_ring_copy ENV ERRAND_TRANSPORTS=shm,tcp ERRAND_SHM_PROCESS_READ=off)

# A sanitizer keeps freed memory back, which would count as growth.
if(NOT ERRAND_SANITIZE)
  errand_add_conformance(soak LABELS full SUITES only_soak ARGS --run_test=only_soak --log_level=message
    ENV ERRAND_TRANSPORTS=shm,tcp)
endif()
