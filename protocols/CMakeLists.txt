add_library(errand_protocols
  base/cursor.cpp
  base/outlet.cpp
  base/trace.cpp
  connection/connection.cpp
  connection/engine.cpp
  connection/frame_dispatch.cpp
  connection/handshake.cpp
  connection/peer_facts.cpp
  messaging/endpoint.cpp
  messaging/flight.cpp
  messaging/kept.cpp
  messaging/landing.cpp
  messaging/message.cpp
  messaging/peer.cpp
  messaging/routes.cpp
  messaging/sending.cpp
  messaging/tag_framing.cpp
  messaging/tag_matcher.cpp
  messaging/tag_offload.cpp
  messaging/tags.cpp
  messaging/worker.cpp
  messaging/worker_core.cpp
  receive/inbox.cpp
  receive/parcel.cpp
  rma/initiator.cpp
  rma/memory_key.cpp
  rma/operation.cpp
  rma/region.cpp
  rma/remote_access.cpp
  rma/remote_memory.cpp
  rma/service.cpp
  send/outbox.cpp
  send/transfer.cpp)
add_library(Errand::protocols ALIAS errand_protocols)
target_link_libraries(errand_protocols PUBLIC errand_transport)
# Pairing two fresh 8-byte fields in one load stalls until the stores before it, those to a ring too, have landed.
target_compile_options(errand_protocols PRIVATE -fno-tree-slp-vectorize)
