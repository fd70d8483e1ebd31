errand_add_idl(block_cache_idl block_cache.capnp)

add_executable(block_cache main.cpp)
target_link_libraries(block_cache PRIVATE block_cache_idl Errand::libevent)
