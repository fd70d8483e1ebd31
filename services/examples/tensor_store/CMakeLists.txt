errand_add_idl(tensor_idl tensor.capnp)

add_executable(tensor_server server.cpp)
target_link_libraries(tensor_server PRIVATE tensor_idl)

add_executable(tensor_worker worker.cpp)
target_link_libraries(tensor_worker PRIVATE tensor_idl)
