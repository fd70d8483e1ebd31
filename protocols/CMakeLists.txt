add_library(errand_protocols
  base/cursor.cpp
  base/outlet.cpp
  connection/connection.cpp
  connection/engine.cpp
  connection/frame_dispatch.cpp
  connection/handshake.cpp
  connection/peer_facts.cpp
  receive/inbox.cpp
  receive/parcel.cpp
  send/outbox.cpp
  send/transfer.cpp)
add_library(Errand::protocols ALIAS errand_protocols)
target_link_libraries(errand_protocols PUBLIC errand_transport)
