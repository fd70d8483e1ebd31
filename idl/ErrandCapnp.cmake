# Defines the programs that errand_add_idl runs, Errand::capnp and Errand::capnpc_cxx, if it finds them. It needs the
# results of pkg_check_modules(ERRAND_CAPNP_RPC): generated code demands the library's exact version, so the programs
# beside the library come first.
find_program(ERRAND_CAPNP_PROGRAM capnp HINTS "${ERRAND_CAPNP_RPC_PREFIX}/bin")
find_program(ERRAND_CAPNPC_CXX_PROGRAM capnpc-c++ HINTS "${ERRAND_CAPNP_RPC_PREFIX}/bin")
if(TARGET Errand::capnp OR NOT ERRAND_CAPNP_PROGRAM OR NOT ERRAND_CAPNPC_CXX_PROGRAM)
  return()
endif()

add_executable(Errand::capnp IMPORTED GLOBAL)
set_target_properties(Errand::capnp PROPERTIES
  IMPORTED_LOCATION "${ERRAND_CAPNP_PROGRAM}"
  ERRAND_IMPORT_DIRS "${ERRAND_CAPNP_RPC_INCLUDEDIR}")
add_executable(Errand::capnpc_cxx IMPORTED GLOBAL)
set_target_properties(Errand::capnpc_cxx PROPERTIES IMPORTED_LOCATION "${ERRAND_CAPNPC_CXX_PROGRAM}")
