# The randomised workload (docs/simulator.md).
errand_add_idl(sim_workload_idl workload.capnp)

add_library(errand_load_rig STATIC load_rig.cpp)
target_link_libraries(errand_load_rig PUBLIC sim_workload_idl Errand::sim)
errand_build_as_test(errand_load_rig)

add_executable(errand_sim
  active_messages.cpp
  at_rest.cpp
  balancing.cpp
  call_handlers.cpp
  calls.cpp
  chains.cpp
  endpoints.cpp
  jobs.cpp
  ledger.cpp
  lent.cpp
  load_run.cpp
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
target_link_libraries(errand_sim PRIVATE errand_load_rig)
errand_build_as_test(errand_sim)

if(ERRAND_SANITIZE)
  add_test(NAME sim COMMAND errand_sim --first 1001 --seeds 60)
else()
  add_test(NAME sim COMMAND errand_sim --seeds 1000)
endif()

# Set situations of load, whose times are exact here.
add_executable(errand_sim_load
  load_main.cpp deadlines_test.cpp fairness_test.cpp leases_test.cpp memory_test.cpp overload_test.cpp)
target_link_libraries(errand_sim_load PRIVATE errand_load_rig errand_test_support)
errand_build_as_test(errand_sim_load)
add_test(NAME sim_load COMMAND errand_sim_load)
add_test(NAME sim_load_full COMMAND errand_sim_load)
set_tests_properties(sim_load_full PROPERTIES ENVIRONMENT ERRAND_TEST_FULL=1 LABELS full RESOURCE_LOCK 8_GiB_of_memory)
