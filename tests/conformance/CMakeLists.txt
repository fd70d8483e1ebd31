# The conformance suite (docs/conformance.md): one program, run once for each variant.
errand_add_idl(errand_probe_idl probe.capnp objects.capnp)

add_executable(errand_conformance
  main.cpp
  host_loop.cpp
  prober.cpp
  rig.cpp
  spy.cpp
  worker_rig.cpp
  active_messages_test.cpp
  actors_test.cpp
  calls_test.cpp
  cancellation_test.cpp
  costs_test.cpp
  clusters_test.cpp
  datatypes_test.cpp
  drivers_test.cpp
  failures_test.cpp
  guest_test.cpp
  lifecycle_test.cpp
  limits_test.cpp
  loops_test.cpp
  payloads_test.cpp
  remote_memory_test.cpp
  references_test.cpp
  streams_test.cpp
  supervision_test.cpp
  tags_test.cpp
  workers_test.cpp
)
target_link_libraries(errand_conformance PRIVATE errand_probe_idl errand_test_support Errand::libevent
  Errand::asio Errand::libuv)
target_compile_options(errand_conformance PRIVATE -O0) # It spends longer compiling than running.
foreach(function epoll_wait memcpy memmove process_vm_readv recv recvmsg send sendmsg)
  target_link_options(errand_conformance PRIVATE LINKER:--wrap=${function}) # For spy.cpp.
endforeach()
target_precompile_headers(errand_conformance PRIVATE rig.h)

# errand_add_conformance(NAME [ENV NAME=VALUE...] [SUITES only_x...] [WRAPPER COMMAND...] [LABELS LABEL...]
#                        [ARGS BOOST_TEST_ARGUMENT...]) adds the test conformance_NAME.
function(errand_add_conformance name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "ENV;SUITES;WRAPPER;LABELS;ARGS")
  list(JOIN arg_SUITES "," suites)
  add_test(NAME conformance_${name} COMMAND ${arg_WRAPPER} $<TARGET_FILE:errand_conformance> ${arg_ARGS})
  list(APPEND arg_ENV ERRAND_TEST_SUITES=${suites} ERRAND_BUILD_DIR=${PROJECT_BINARY_DIR})
  set_tests_properties(conformance_${name} PROPERTIES ENVIRONMENT "${arg_ENV}" LABELS "${arg_LABELS}")
endfunction()

errand_add_conformance(tcp4 SUITES only_tcp ENV ERRAND_TRANSPORTS=tcp)
errand_add_conformance(tcp6 SUITES only_tcp ENV ERRAND_TRANSPORTS=tcp "ERRAND_TEST_LISTEN=[::1]:0")
errand_add_conformance(unix SUITES only_tcp ENV ERRAND_TRANSPORTS=tcp ERRAND_TEST_LISTEN=unix)
errand_add_conformance(shm SUITES only_shm ENV ERRAND_TRANSPORTS=shm,tcp)
errand_add_conformance(shm_ring_copy ENV ERRAND_TRANSPORTS=shm,tcp ERRAND_SHM_PROCESS_READ=off)
