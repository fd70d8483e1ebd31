# The randomised workload (docs/simulator.md).
errand_add_idl(sim_workload_idl workload.capnp)

add_executable(errand_sim
  at_rest.cpp
  call_handlers.cpp
  calls.cpp
  ledger.cpp
  machine.cpp
  main.cpp
  memory.cpp
  run.cpp
  settings.cpp
  shutdowns.cpp)
target_link_libraries(errand_sim PRIVATE sim_workload_idl Errand::sim)

if(ERRAND_SANITIZE)
  add_test(NAME sim COMMAND errand_sim --first 1001 --seeds 60)
else()
  add_test(NAME sim COMMAND errand_sim --seeds 1000)
endif()
