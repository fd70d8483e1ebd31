add_library(errand_simulator
  chaos.cpp
  process.cpp
  queue_pair.cpp
  rdma_link.cpp
  simulation.cpp
  socket.cpp
  stream.cpp
  terminal.cpp
  world.cpp)
add_library(Errand::sim ALIAS errand_simulator)
set_target_properties(errand_simulator PROPERTIES EXPORT_NAME sim)
target_link_libraries(errand_simulator PUBLIC errand_transport)
