# Dialling, balancing, the async tools, etcd, the admin port and block_cache (docs/clusters.md).

# This is slow to compile with a sanitizer, so only `tools/dev test --full` does that.
if(ERRAND_SANITIZE AND NOT DEFINED ENV{ERRAND_TEST_FULL})
  return()
endif()

errand_add_idl(errand_cluster_idl peer.capnp)

add_executable(errand_cluster_test
  ../tools/program.cpp # First, since it defines main.
  async_test.cpp balancing_test.cpp dialling_test.cpp hedging_test.cpp)
target_link_libraries(errand_cluster_test PRIVATE errand_cluster_idl errand_test_support Errand::sim)
target_compile_definitions(errand_cluster_test PRIVATE BIN_DIR="$<TARGET_FILE_DIR:errand_cluster_test>")
target_compile_options(errand_cluster_idl PRIVATE -O0)
errand_build_as_test(errand_cluster_test)

# The namespaces end with the test, and so does every process in them.
function(errand_add_cluster_test name suites)
  add_test(NAME cluster_${name} COMMAND unshare --map-root-user --net --pid --fork --kill-child --mount-proc
    $<TARGET_FILE:errand_cluster_test> --run_test=${suites})
  set_tests_properties(cluster_${name} PROPERTIES LABELS "${ARGN}")
endfunction()

errand_add_cluster_test(simulated async_tools,balancing,hedging)
errand_add_cluster_test(dialling dialling)
errand_add_cluster_test(10000_members balancing/picking* full)
set_tests_properties(cluster_10000_members PROPERTIES ENVIRONMENT ERRAND_TEST_FULL=1)

# `tools/dev test --full` sets this variable to conda-forge's build of the SDK, which brings a newer libstdc++.
if(DEFINED ENV{ERRAND_OPENTELEMETRY_ROOT} AND NOT ERRAND_SANITIZE)
  set(root $ENV{ERRAND_OPENTELEMETRY_ROOT})
  add_executable(errand_opentelemetry_test opentelemetry_test.cpp)
  target_include_directories(errand_opentelemetry_test SYSTEM PRIVATE ${root}/include)
  target_compile_options(errand_opentelemetry_test PRIVATE -O0)
  target_link_directories(errand_opentelemetry_test PRIVATE ${root}/lib)
  target_link_libraries(errand_opentelemetry_test PRIVATE errand_cluster_idl errand_test_support Errand::sim
    opentelemetry_exporter_in_memory opentelemetry_trace opentelemetry_resources opentelemetry_common)
  add_test(NAME opentelemetry COMMAND errand_opentelemetry_test)
  set_tests_properties(opentelemetry PROPERTIES LABELS full)
endif()

if(NOT ERRAND_BUILD_TOOLS)
  return()
endif()
target_sources(errand_cluster_test PRIVATE admin_test.cpp block_cache_test.cpp etcd_test.cpp)
target_include_directories(errand_cluster_test PRIVATE ${PROJECT_SOURCE_DIR}/services/examples)
target_link_libraries(errand_cluster_test PRIVATE block_cache_idl)
add_dependencies(errand_cluster_test block_cache errand_command)
if(ERRAND_TLS)
  target_sources(errand_cluster_test PRIVATE ../tls/authority.cpp)
  target_link_libraries(errand_cluster_test PRIVATE PkgConfig::ERRAND_OPENSSL)
  target_compile_definitions(errand_cluster_test PRIVATE ERRAND_TLS)
endif()
errand_add_cluster_test(admin admin)
errand_add_cluster_test(block_cache block_cache_example)
errand_add_cluster_test(block_cache_seeds block_cache_example/random* full)
set_tests_properties(cluster_block_cache_seeds PROPERTIES ENVIRONMENT ERRAND_TEST_FULL=1)
errand_add_cluster_test(etcd etcd)
errand_add_cluster_test(etcd_frozen etcd_frozen full)
if(NOT ERRAND_SANITIZE)
  errand_add_cluster_test(admin_page admin_page full)
endif()
