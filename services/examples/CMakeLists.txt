add_subdirectory(hello)
add_subdirectory(kv)
add_subdirectory(shout)
