errand_add_idl(kv_idl kv.capnp)

add_executable(kv_server server.cpp)
target_link_libraries(kv_server PRIVATE kv_idl Errand::libevent)

add_executable(kv_client client.cpp)
target_link_libraries(kv_client PRIVATE kv_idl)
