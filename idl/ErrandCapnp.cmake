# Finds what errand_add_idl needs of Cap'n Proto: PkgConfig::ERRAND_CAPNP_RPC, and the programs Errand::capnp and
# Errand::capnpc_cxx. Generated code demands the library's exact version, so those beside the library come first.
if(TARGET Errand::capnp)
  return()
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(ERRAND_CAPNP_RPC REQUIRED IMPORTED_TARGET GLOBAL capnp-rpc>=0.9.2)
find_program(ERRAND_CAPNP_PROGRAM capnp HINTS "${ERRAND_CAPNP_RPC_PREFIX}/bin" REQUIRED)
find_program(ERRAND_CAPNPC_CXX_PROGRAM capnpc-c++ HINTS "${ERRAND_CAPNP_RPC_PREFIX}/bin" REQUIRED)

add_executable(Errand::capnp IMPORTED GLOBAL)
set_target_properties(Errand::capnp PROPERTIES
  IMPORTED_LOCATION "${ERRAND_CAPNP_PROGRAM}"
  ERRAND_IMPORT_DIRS "${ERRAND_CAPNP_RPC_INCLUDEDIR}")
add_executable(Errand::capnpc_cxx IMPORTED GLOBAL)
set_target_properties(Errand::capnpc_cxx PROPERTIES IMPORTED_LOCATION "${ERRAND_CAPNPC_CXX_PROGRAM}")
