# A library built with ERRAND_TLS=OFF differs in one file, which this program links in place of the others.
add_executable(errand_no_tls_test absent_test.cpp ${PROJECT_SOURCE_DIR}/transport/tls/absent.cpp)
target_link_libraries(errand_no_tls_test PRIVATE errand_protocols errand_test_support)
target_compile_options(errand_no_tls_test PRIVATE -O0)
add_test(NAME tls_absent COMMAND errand_no_tls_test)

if(NOT ERRAND_TLS)
  return()
endif()

target_sources(errand_conformance PRIVATE
  authority.cpp
  authentication_test.cpp
  credentials_test.cpp
  foreign_peer_test.cpp
  links_test.cpp
  rotation_test.cpp
  simulated_test.cpp
  switch_frames_test.cpp
  worker_rotation_test.cpp)
target_link_libraries(errand_conformance PRIVATE Errand::sim PkgConfig::ERRAND_OPENSSL)
errand_add_conformance(tls_security SUITES only_tls ARGS --run_test=only_tls ENV ERRAND_TRANSPORTS=tcp)
errand_add_conformance(tls_rotation_shm SUITES only_tls ARGS --run_test=only_tls/*rotation
  ENV ERRAND_TRANSPORTS=shm,tcp)
if(ERRAND_RDMA)
  errand_add_conformance(tls_rotation_verbs ALIKE SUITES only_tls ARGS --run_test=only_tls/*rotation LABELS nic
    WRAPPER ${PROJECT_SOURCE_DIR}/tests/nic/run ENV ERRAND_TRANSPORTS=verbs,tcp ERRAND_ALLOW_PLAINTEXT_RDMA=on)
endif()

set(with_credentials ${CMAKE_CURRENT_SOURCE_DIR}/with_credentials)
# OpenSSL allocates for each record.
errand_add_conformance(tls_tcp ENV ERRAND_TRANSPORTS=tcp WRAPPER ${with_credentials} certificates
  ARGS --run_test=!costs/*_allocate_nothing)
errand_add_conformance(tls_shm ALIKE ENV ERRAND_TRANSPORTS=shm,tcp WRAPPER ${with_credentials} cluster-key)
# The crowd's 3,500 clients do their handshakes on one thread.
errand_add_full_size(tls ENV ERRAND_TRANSPORTS=tcp ERRAND_TEST_TIME_SCALE=4 WRAPPER ${with_credentials} certificates)
