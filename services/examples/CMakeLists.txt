add_subdirectory(hello)
add_subdirectory(kv)
add_subdirectory(replicated_kv)
add_subdirectory(shout)
