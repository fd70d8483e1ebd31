errand_add_idl(hello_idl hello.capnp)

add_executable(hello_server server.cpp)
target_link_libraries(hello_server PRIVATE hello_idl)

add_executable(hello_client client.cpp)
target_link_libraries(hello_client PRIVATE hello_idl)
