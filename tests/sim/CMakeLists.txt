# The randomised workload (docs/simulator.md).
errand_add_idl(sim_workload_idl workload.capnp)

add_executable(errand_sim
  active_messages.cpp
  at_rest.cpp
  balancing.cpp
  call_handlers.cpp
  calls.cpp
  endpoints.cpp
  jobs.cpp
  ledger.cpp
  lent.cpp
  machine.cpp
  main.cpp
  memory.cpp
  messages.cpp
  pipelines.cpp
  references.cpp
  remote_memory.cpp
  run.cpp
  settings.cpp
  shutdowns.cpp
  streams.cpp
  supervision.cpp
  tags.cpp)
target_link_libraries(errand_sim PRIVATE sim_workload_idl Errand::sim)
errand_build_as_test(errand_sim)

if(ERRAND_SANITIZE)
  add_test(NAME sim COMMAND errand_sim --first 1001 --seeds 60)
else()
  add_test(NAME sim COMMAND errand_sim --seeds 1000)
endif()
