add_subdirectory(hello)
add_subdirectory(kv)
