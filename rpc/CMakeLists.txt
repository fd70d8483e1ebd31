add_library(errand_rpc
  async/scheduler.cpp
  client/channel.cpp
  client/handles.cpp
  client/landings.cpp
  client/outgoing_call.cpp
  core/drain.cpp
  core/node.cpp
  core/node_core.cpp
  core/session.cpp
  message/built_message.cpp
  message/bulk.cpp
  message/received_message.cpp
  message/small_reader.cpp
  server/actor_cell.cpp
  server/directory.cpp
  server/handles.cpp
  server/incoming_call.cpp)
add_library(Errand::rpc ALIAS errand_rpc)
target_link_libraries(errand_rpc PUBLIC errand_protocols PkgConfig::ERRAND_CAPNP)

pkg_check_modules(ERRAND_LIBEVENT IMPORTED_TARGET GLOBAL libevent_core)
if(ERRAND_LIBEVENT_FOUND)
  add_library(errand_libevent INTERFACE)
  add_library(Errand::libevent ALIAS errand_libevent)
  target_link_libraries(errand_libevent INTERFACE errand_rpc PkgConfig::ERRAND_LIBEVENT)
endif()
