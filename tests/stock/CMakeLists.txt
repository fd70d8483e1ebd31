# Cap'n Proto's own RPC (docs/capnp-rpc.md), against the library that the build has found: Debian's, or under the
# preset clang, conda-forge's 1.x.
errand_add_idl(errand_stock_idl thing.capnp)
target_compile_options(errand_stock_idl PRIVATE -O0)

add_executable(errand_stock_test
  ../tools/program.cpp # First, since it defines main.
  faults_test.cpp level1_test.cpp node_test.cpp)
target_link_libraries(errand_stock_test PRIVATE errand_stock_idl errand_test_support)
target_compile_definitions(errand_stock_test PRIVATE BIN_DIR="$<TARGET_FILE_DIR:errand_stock_test>")
errand_build_as_test(errand_stock_test)
add_test(NAME stock COMMAND errand_stock_test --run_test=faults,level1,node_features)

# conda-forge's build of it needs another OpenSSL than the one that Errand is built with.
find_library(ERRAND_KJ_TLS kj-tls)
if(ERRAND_TLS AND ERRAND_KJ_TLS AND ERRAND_CAPNP_RPC_VERSION VERSION_LESS 1)
  target_sources(errand_stock_test PRIVATE ../tls/authority.cpp)
  target_link_libraries(errand_stock_test PRIVATE ${ERRAND_KJ_TLS} PkgConfig::ERRAND_OPENSSL)
  target_compile_definitions(errand_stock_test PRIVATE ERRAND_TLS)
endif()

if(NOT ERRAND_BUILD_TOOLS)
  return()
endif()
target_sources(errand_stock_test PRIVATE command_test.cpp)
target_compile_definitions(errand_stock_test PRIVATE ECHO_SCHEMA="${PROJECT_SOURCE_DIR}/tools/errand/echo.capnp"
  IMPORT_DIR="${ERRAND_INCLUDE_DIR}" PYTHON_PEER="${CMAKE_CURRENT_SOURCE_DIR}/peer.py")
add_dependencies(errand_stock_test errand_command)
add_test(NAME stock_command COMMAND errand_stock_test --run_test=command)
# `tools/dev test --full` sets this variable.
if(DEFINED ENV{ERRAND_PYCAPNP_PYTHON})
  add_test(NAME stock_pycapnp COMMAND errand_stock_test --run_test=pycapnp)
  set_tests_properties(stock_pycapnp PROPERTIES LABELS full ENVIRONMENT ERRAND_PYCAPNP_PYTHON=$ENV{ERRAND_PYCAPNP_PYTHON})
endif()
