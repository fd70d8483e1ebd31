# Groups, posts, blocking clients and offloaded work (docs/threads.md). The tsan preset builds only this.
errand_add_idl(errand_threads_idl shard.capnp)

add_executable(errand_threads_test
  main.cpp
  blocking_client_test.cpp
  credentials_test.cpp
  group_test.cpp
  offload_test.cpp
  post_test.cpp)
target_link_libraries(errand_threads_test PRIVATE errand_threads_idl errand_test_support)
errand_build_as_test(errand_threads_test)
target_compile_definitions(errand_threads_test PRIVATE $<$<BOOL:${ERRAND_TLS}>:ERRAND_TLS>)

foreach(transport shm tcp)
  add_test(NAME threads_${transport} COMMAND errand_threads_test)
  set_tests_properties(threads_${transport} PROPERTIES ENVIRONMENT ERRAND_TRANSPORTS=${transport} LABELS threads)
endforeach()
