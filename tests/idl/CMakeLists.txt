errand_add_idl(idl_test_schemas schemas/plain.capnp SRC_PREFIX schemas)
