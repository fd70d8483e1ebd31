add_library(errand_rpc
  references/hooks.cpp
  references/target.cpp
  message/built_message.cpp
  message/bulk.cpp
  message/metadata.cpp
  message/received_message.cpp
  message/rewind.cpp
  message/small_reader.cpp
  message/traversal.cpp
  observe/call_meters.cpp
  observe/call_span.cpp
  observe/events.cpp
  observe/exposition.cpp
  observe/histogram.cpp
  observe/prometheus.cpp
  observe/trace_headers.cpp
  runtime/call_notes.cpp
  runtime/call_runtime.cpp
  runtime/window.cpp
  client/call_ending.cpp
  client/call_hedging.cpp
  client/call_sending.cpp
  client/channel.cpp
  client/destinations.cpp
  client/handles.cpp
  client/promise_route.cpp
  client/reference.cpp
  client/reference_encoding.cpp
  client/route.cpp
  client/stream.cpp
  server/actor_cell.cpp
  server/actor_life.cpp
  server/call_admission.cpp
  server/call_answer.cpp
  server/caller.cpp
  server/directory.cpp
  server/handles.cpp
  server/internal_task.cpp
  server/load_shedder.cpp
  server/mailbox.cpp
  server/memory_budget.cpp
  server/responder.cpp
  local/local_carrier.cpp
  local/local_message.cpp
  session/binding.cpp
  session/channel_ids.cpp
  session/header_fields.cpp
  session/holds.cpp
  session/native_channel.cpp
  session/peer_dial.cpp
  session/peers.cpp
  session/reference_decoding.cpp
  session/replies.cpp
  session/session.cpp
  session/session_carrier.cpp
  session/session_server.cpp
  cluster/balanced_route.cpp
  cluster/cluster.cpp
  cluster/hash_ring.cpp
  cluster/member.cpp
  cluster/membership.cpp
  cluster/picking.cpp
  cluster/polled_sources.cpp
  builtin/builtins.cpp
  builtin/health.cpp
  builtin/reflection.cpp
  builtin/statistics.cpp
  core/connecting.cpp
  core/drain.cpp
  core/driver.cpp
  core/node.cpp
  core/node_core.cpp
  core/node_messaging.cpp
  core/statistics.cpp
  core/survey.cpp
  core/sync.cpp
  core/tasks.cpp
  threads/blocking_client.cpp
  threads/credentials.cpp
  threads/cross_thread_queue.cpp
  threads/group_member.cpp
  threads/node_group.cpp
  threads/offload.cpp
  threads/thread_hub.cpp
  threads/thread_pool.cpp
  http/exchange.cpp
  http/json.cpp
  http/parser.cpp
  http/stream.cpp
  etcd/announcement.cpp
  etcd/client.cpp
  etcd/etcd_address.cpp
  etcd/member_watch.cpp
  admin/admin_port.cpp
  admin/collector.cpp
  admin/pages.cpp
  stock/address.cpp
  stock/answers.cpp
  stock/bootstrap.cpp
  stock/bulk_filler.cpp
  stock/callee.cpp
  stock/cap_tables.cpp
  stock/capability.cpp
  stock/connection_life.cpp
  stock/connection_traffic.cpp
  stock/envelope.cpp
  stock/message_stream.cpp
  stock/payload.cpp
  stock/proxy.cpp
  stock/questions.cpp
  stock/stock_peers.cpp)
add_library(Errand::rpc ALIAS errand_rpc)
target_link_libraries(errand_rpc PUBLIC errand_protocols PkgConfig::ERRAND_CAPNP_RPC -pthread)

# For etcd and the admin port. Boost.Beast is headers only. To use find_package would choose Boost for a parent project too.
errand_link_modules(errand_rpc PRIVATE ERRAND_CAPNP_JSON capnp-json HINT "install libcapnp-dev")
find_path(ERRAND_BEAST_INCLUDE_DIR boost/beast/http/parser.hpp)
if(NOT ERRAND_BEAST_INCLUDE_DIR)
  message(FATAL_ERROR "Errand needs the headers of Boost.Beast: install libboost-dev")
endif()
target_include_directories(errand_rpc SYSTEM PRIVATE ${ERRAND_BEAST_INCLUDE_DIR})
# Optimising Beast takes far longer than it could ever save. This file uses nothing inline of the hot path.
set_source_files_properties(http/parser.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O1)
file(READ admin/page.html ERRAND_ADMIN_PAGE)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS admin/page.html)
configure_file(admin/page.h.in ${ERRAND_INCLUDE_DIR}/errand/config/admin_page.html.h @ONLY)

# Errand::asio, Errand::libevent and Errand::libuv are defined in tools/packaging/ErrandDrivers.cmake.

# The built-in services. Their schema and headers sit beside errand.capnp, and their code is part of this library.
set(schema ${ERRAND_INCLUDE_DIR}/errand/builtin.capnp)
configure_file(../idl/builtin.capnp ${schema} COPYONLY)
add_custom_command(
  OUTPUT ${schema}.h ${schema}.c++ ${ERRAND_INCLUDE_DIR}/errand/builtin.errand.h
  COMMAND Errand::capnp compile -o$<TARGET_FILE:Errand::capnpc_cxx> -o$<TARGET_FILE:capnpc-errand>
          -I$<TARGET_PROPERTY:Errand::capnp,ERRAND_IMPORT_DIRS> errand/builtin.capnp
  WORKING_DIRECTORY ${ERRAND_INCLUDE_DIR}
  DEPENDS ${schema} Errand::capnpc_cxx capnpc-errand
  VERBATIM)
target_sources(errand_rpc PRIVATE ${schema}.c++)
set_source_files_properties(${schema}.c++ PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
