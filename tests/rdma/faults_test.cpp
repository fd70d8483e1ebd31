// What only the NIC model can provoke or count.
#include <errand/transport/rdma/send_queue.h>

#include <nic/control.h>

#include <thread>

#include "link_rig.h"
#include "sink.h"

namespace errand::test {
namespace {

using nic_model::counter;

/// Undoes the settings that a test gave to contexts yet to be opened.
struct ModelDefaults {
  ~ModelDefaults() {
    for (const char* name : {"timeout_us", "pin_limit_bytes", "bytes_per_second"}) nic_model::set(name, 0);
    nic_model::set("max_message_bytes", 1 << 30);
    nic_model::set("max_qps", 8192);
    nic_model::set("hold", "off");
    nic_model::set("hold_completions", "off");
    nic_model::set("atomics", "on");
  }
};

struct Faulty : Sink, ModelDefaults {
  Faulty() { nic_model::set("timeout_us", 1000); }

  /// Also learns which context is whose: the dialler opens its device first.
  void open() {
    Sink::open();
    serverContext = nic_model::lastContext();
    clientContext = serverContext - 1;
  }

  /// Starts a transfer that takes about a quarter of a second, and waits until it is under way.
  PendingNote startSlowTransfer(Duration timeout = patience()) {
    nic_model::set("bytes_per_second", 4 * kMiB, serverContext);
    destination = into;
    PendingNote call = offer(from, timeout);
    until([&] { return server->counters().bytesRdmaRead > 0; });
    BOOST_REQUIRE(readsEnded.empty());
    return call;
  }

  /// After a transfer has been stopped at both ends.
  void checkThatMemoryIsLeftAlone() {
    fillCanary(into);
    from = {};
    nic_model::set("bytes_per_second", 0, serverContext);
    nic_model::settle();
    BOOST_TEST(echoes(probe));
    BOOST_TEST(isCanary(into));
  }

  /// Has `fault` strike `client` with a call under way, while another client has one too.
  Status outcomeOf(const std::function<void()>& fault) {
    open();
    const Local<Prober> bystanding = server->spawn<Prober>();
    server->publish("other", bystanding);
    const Ref<Probe> bystander = connect(addNode(), address, "other");
    PendingNote spared = noted(bystander.holdRequest(), 1).send();
    PendingNote struck = noted(probe.holdRequest(), 2).send();
    until([&] { return actor->holding() == 1 && bystanding->holding() == 1; });

    fault();
    Status status = finish(struck).status();
    until([&] { return server->connections().size() == 1 && actor->holding() == 0; });
    bystanding->release();
    BOOST_TEST(succeeded(finish(spared)));
    BOOST_TEST(echoes(bystander, 200 * kKiB));
    return status;
  }

  uint64_t serverContext = 0;
  uint64_t clientContext = 0;
  std::vector<std::byte> from = pattern(kMiB, 1);
  std::vector<std::byte> into = canary(kMiB);
};

/// Answers one call over a slow fabric, and exits at once.
const ChildRole kHastyServer("hasty_server", [](const Arguments& arguments) {
  Node node(optionsFrom(arguments));
  const Local<Prober> actor = node.spawn<Prober>();
  actor->onScript = [&](NoteCall) {
    nic_model::set("delay_us", 100'000);
    node.stop();
    return Task<>();
  };
  announce(node, actor, arguments);
  node.run();
});

struct FaultyLinks : LinkRig, ModelDefaults {};

/// A link that closes with a read under way, and a frame behind that.
struct ClosingInMidRead : LinkRig {
  ClosingInMidRead(const char* fault, uint64_t value) {
    connect();
    grant = exposeToRead(*far.link, source);
    shareKeys();
    const uint64_t nearContext = nic_model::lastContext() - 1;
    nic_model::set(fault, value, nearContext);
    near.link->remoteRegions()->read(grant->key, 0, target, ending);
    near.loop.flush();
    BOOST_REQUIRE(near.link->send(1 << 8, pattern(10, 2)));
    const TimePoint start = now();
    near.link->close();
    blocked = now() - start;
    nic_model::set(fault, 0, nearContext);
    nic_model::settle();
  }

  const std::vector<std::byte> source = pattern(256 * kKiB, 1);
  std::vector<std::byte> target = canary(256 * kKiB);
  std::unique_ptr<detail::MemoryGrant> grant;
  Ending ending;
  Duration blocked{};
};

BOOST_AUTO_TEST_SUITE(only_nic)
BOOST_FIXTURE_TEST_SUITE(faults, Faulty)

BOOST_AUTO_TEST_CASE(a_queue_pair_error_fails_that_peer_only_and_the_next_call_connects_again) {
  BOOST_TEST(failed(outcomeOf([&] { nic_model::failQp(clientContext); }), ErrorCode::Disconnected,
                    "queue pair failed"));
  BOOST_TEST(echoes(probe));
}

BOOST_AUTO_TEST_CASE(a_port_that_flaps_costs_no_connection) {
  nic_model::set("timeout_us", 0);
  clientOptions.peerTimeout = serverOptions.peerTimeout = scaled(8s);
  open();
  const uint64_t timeouts = counter("timeouts");
  nic_model::set("port", "down", clientContext);
  PendingNote call = noted(probe.echoRequest(), 1).send();
  until([&] { return counter("timeouts") > timeouts; });
  runFor(20ms);
  nic_model::set("port", "up", clientContext);
  BOOST_TEST(succeeded(finish(call)));
  BOOST_TEST(probe.connection()->transport == expectedTransport);
}

BOOST_AUTO_TEST_CASE(a_port_that_stays_down_fails_that_peer_only_and_tcp_takes_over) {
  nic_model::set("timeout_us", 0);
  clientOptions.peerTimeout = scaled(2s);
  BOOST_TEST(failed(outcomeOf([&] { nic_model::set("port", "down", clientContext); }),
                    ErrorCode::Disconnected, "port 1 of mlx5_0 went down"));
  BOOST_TEST(echoes(probe));
  BOOST_TEST(probe.connection()->transport == "tcp");
  BOOST_TEST(contains(probe.connection()->reason, "port 1 is down"));

  nic_model::set("port", "up", clientContext);
  BOOST_TEST(echoes(connect(*client, server->listen(freshAddress()))));
  probe = {};
  destroy(*client);
  until([&] { return server->connections().size() == 1; });
}

BOOST_AUTO_TEST_CASE(a_peer_whose_device_is_dead_fails_alone_after_finite_retries) {
  const Status status = outcomeOf([&] {
    nic_model::set("dead", "on", clientContext);
    actor->release();
  });
  BOOST_TEST(failed(status, ErrorCode::Disconnected));
}

BOOST_AUTO_TEST_CASE(a_failed_receive_fails_that_peer_only) {
  const Status status = outcomeOf([&] {
    nic_model::settle();
    nic_model::set("fail_receive", 1, clientContext);
    actor->release();
  });
  BOOST_TEST(failed(status, ErrorCode::Disconnected));
}

BOOST_AUTO_TEST_CASE(a_link_that_carries_nothing_gives_way_to_tcp) {
  nic_model::set("hold", "on");
  expectedTransport = "tcp";
  clientOptions.connectTimeout = scaled(4s);
  start();
  BOOST_TEST(echoes(probe));
  BOOST_TEST(contains(probe.connection()->reason, "carried no frame"));
}

BOOST_AUTO_TEST_CASE(a_peer_that_cannot_be_reached_gives_way_to_tcp) {
  expectedTransport = "tcp";
  startApart();
  // Probing opens the server's device ahead of the client's.
  (void)server->transports();
  nic_model::set("dead", "on", nic_model::lastContext());
  probe = connect(*client, address);
  BOOST_TEST(contains(probe.connection()->reason, "does not answer"));
}

BOOST_AUTO_TEST_CASE(a_device_that_is_out_of_queue_pairs_gives_way_to_tcp) {
  nic_model::set("max_qps", 0);
  expectedTransport = "tcp";
  start();
  BOOST_TEST(contains(probe.connection()->reason, "creating a queue pair"));
}

BOOST_AUTO_TEST_CASE(a_cancel_in_mid_transfer_is_agreed_and_the_connection_survives) {
  open();
  const uint64_t errors = counter("error_completions");
  const uint64_t regions = counter("regions");
  PendingNote call = startSlowTransfer();
  call.cancel();
  BOOST_TEST(!call.ready());
  BOOST_TEST(failed(finish(call), ErrorCode::Cancelled));
  until([&] { return !readsEnded.empty(); });
  checkThatMemoryIsLeftAlone();
  BOOST_TEST(counter("regions") == regions);
  BOOST_TEST(counter("error_completions") == errors);
}

BOOST_AUTO_TEST_CASE(a_deadline_in_mid_transfer_is_agreed_and_the_connection_survives) {
  open();
  const uint64_t errors = counter("error_completions");
  PendingNote call = startSlowTransfer(scaled(500ms));
  nic_model::set("hold", "on", serverContext);
  runFor(scaled(600ms));
  BOOST_TEST(!call.ready());
  nic_model::set("hold", "off", serverContext);
  BOOST_TEST(failed(finish(call), ErrorCode::DeadlineExceeded));
  until([&] { return !readsEnded.empty(); });
  checkThatMemoryIsLeftAlone();
  BOOST_TEST(counter("error_completions") == errors);
}

BOOST_AUTO_TEST_CASE(memory_is_taken_back_from_an_unresponsive_peer_after_the_grace_time) {
  clientOptions.graceTime = 50ms;
  open();
  PendingNote call = startSlowTransfer();
  nic_model::set("hold", "on", serverContext);
  pause(*server);
  call.cancel();
  BOOST_TEST(failed(finish(call), ErrorCode::Cancelled));
  fillCanary(from);
  nic_model::set("hold", "off", serverContext);
  resume(*server);
  until([&] { return !readsEnded.empty(); });
  BOOST_TEST(!readsEnded[0].ok());
  checkThatMemoryIsLeftAlone();
}

BOOST_AUTO_TEST_CASE(a_call_that_is_dropped_in_mid_transfer_gives_its_memory_back_at_once) {
  open();
  (void)startSlowTransfer();
  std::vector<std::byte>().swap(from);
  until([&] { return !readsEnded.empty() && client->connections().empty(); });
  BOOST_TEST(!readsEnded[0].ok());
  checkThatMemoryIsLeftAlone();
}

BOOST_AUTO_TEST_CASE(the_last_reply_arrives_though_the_socket_is_faster) {
  ChildServer& child = startChild(kHastyServer);
  const Ref<Probe> hasty = connect(addNode(), child.address);
  BOOST_TEST(succeeded(finish(hasty.scriptRequest().send())));
  until([&] { return child.ending().has_value(); });
}

BOOST_AUTO_TEST_CASE(the_last_reply_arrives_though_it_is_acknowledged_before_it_can_be_seen) {
  ChildServer& child = startChild(kHastyServer);
  const Ref<Probe> hasty = connect(addNode(), child.address);
  nic_model::set("hold_completions", "on");
  PendingNote call = hasty.scriptRequest().send();
  until([&] { return child.ending().has_value(); });
  runFor(10ms);
  nic_model::set("hold_completions", "off");
  BOOST_TEST(succeeded(finish(call)));
}

BOOST_AUTO_TEST_CASE(a_dialler_is_heard_that_has_left_before_any_of_its_traffic_can_be_seen) {
  startApart();
  const uint64_t listenerContext = nic_model::lastContext() + 2;
  noted(client->connect<Probe>(address + "/probe").echoRequest(), 1).sendOneWay();
  // The listener sees everything but the turn in which the dialler selects the link.
  pause(*client);
  until([&] {
    const bool opened = nic_model::lastContext() == listenerContext;
    if (opened) nic_model::set("hold_completions", "on", listenerContext);
    client->progress();
    if (!client->connections().empty()) return true;
    if (opened) nic_model::set("hold_completions", "off", listenerContext);
    nic_model::settle();
    return false;
  });
  destroy(*client);
  runFor(10ms);
  BOOST_TEST(actor->started.empty());
  nic_model::set("hold_completions", "off");
  until([&] { return actor->started == Tags{1} && server->gauges().connections == 0; });
}

BOOST_AUTO_TEST_CASE(a_goodbye_that_was_announced_is_awaited_only_for_the_grace_time) {
  clientOptions.graceTime = 50ms;
  open();
  nic_model::set("hold_completions", "on", clientContext);
  destroy(*server);
  until([&] { return client->connections().empty(); });
  nic_model::set("hold_completions", "off");
}

BOOST_AUTO_TEST_CASE(reads_are_split_at_the_largest_message_of_the_port) {
  nic_model::set("max_message_bytes", 128 * kKiB);
  open();
  const uint64_t before = counter("reads");
  BOOST_TEST(moves(from, into));
  BOOST_TEST(counter("reads") - before == 8U);
  BOOST_TEST(server->counters().bytesRdmaRead == kMiB);
}

BOOST_AUTO_TEST_CASE(when_the_kernel_refuses_to_pin_the_reader_copies_and_recovers) {
  open();
  // Room for the sender's offer, and not for the destination.
  nic_model::set("pin_limit_bytes", counter("pinned_bytes") + kMiB + 256 * kKiB);
  BOOST_TEST(moves(from, into));
  BOOST_TEST(server->counters().bytesStaged == kMiB);
  BOOST_TEST(contains(server->connections().at(0).reason, "some transfers are copied: pinning 1.0 MiB"));
  nic_model::set("pin_limit_bytes", 0);
  BOOST_TEST(moves(from, into));
  BOOST_TEST(server->counters().bytesRdmaRead == kMiB);
}

BOOST_AUTO_TEST_CASE(a_buffer_that_is_freed_on_another_thread_is_unpinned) {
  serverOptions.bufferCacheBytes = 0;
  open();
  const uint64_t before = counter("pinned_bytes");
  Buffer buffer = server->allocate(kMiB).value();
  BOOST_TEST(moves(from, buffer.bytes()));
  BOOST_TEST(counter("pinned_bytes") == before + kMiB);
  std::thread([&] { buffer = {}; }).join();
  BOOST_TEST(counter("pinned_bytes") == before);
}

BOOST_AUTO_TEST_CASE(peers_that_come_and_go_leave_nothing_behind) {
  open();
  const uint64_t pairs = counter("queue_pairs");
  const uint64_t notReady = counter("rnr_naks");
  for (int i = 0; i < 20; ++i) {
    Node& visitor = addNode();
    {
      const Ref<Probe> ref = connect(visitor, address);
      for (int call = 0; call < 4; ++call) (void)noted(ref.echoRequest(), 1, 7 * kKiB).sendOneWay();
      visitor.progress();
    }
    destroy(visitor);
  }
  until([&] { return counter("queue_pairs") == pairs; });
  BOOST_TEST(echoes(probe, 60 * kKiB));
  BOOST_TEST(counter("rnr_naks") == notReady);
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_FIXTURE_TEST_SUITE(link_faults, FaultyLinks)

BOOST_AUTO_TEST_CASE(abandoning_a_read_that_will_not_end_fails_the_link) {
  connect();
  const std::vector<std::byte> source = pattern(kMiB, 1);
  std::vector<std::byte> target = canary(kMiB);
  const auto grant = exposeToRead(*far.link, source);
  const uint64_t nearContext = nic_model::lastContext() - 1;
  nic_model::set("hold", "on", nearContext);
  Ending ending;
  near.link->remoteRegions()->read(grant->key, 0, target, ending);
  near.loop.flush();
  near.link->abandon(ending);
  BOOST_TEST(succeeded(near.failure), "the sink was called from within the link");
  nic_model::set("hold", "off", nearContext);
  nic_model::settle();
  until([&] { return !near.failure; });
  BOOST_TEST(failed(near.failure, ErrorCode::Disconnected, "taken back"));
  BOOST_TEST((ending.statuses.empty() && isCanary(target)));
}

// A loaded machine can outlast any patience, so each of these two has to hold only once.
BOOST_AUTO_TEST_CASE(closing_waits_for_a_read_so_that_the_frames_behind_it_arrive) {
  for (const TimePoint limit = now() + patience();;) {
    BOOST_REQUIRE(now() < limit);
    ClosingInMidRead rig("delay_us", 3000);
    const TimePoint soon = now() + 100ms;
    rig.until([&] { return !rig.far.frames.empty() || now() > soon; });
    if (rig.far.frames.empty()) continue;
    BOOST_TEST((rig.target == rig.source && rig.ending.statuses.empty()));
    break;
  }
}

BOOST_AUTO_TEST_CASE(closing_gives_up_on_a_read_that_will_not_end_sooner_than_abandoning_does) {
  for (const TimePoint limit = now() + patience();;) {
    BOOST_REQUIRE(now() < limit);
    const ClosingInMidRead rig("hold", 1);
    BOOST_TEST((isCanary(rig.target) && rig.ending.statuses.empty()));
    if (rig.blocked < detail::kAbandonPatience) break;
  }
}

BOOST_AUTO_TEST_CASE(small_sends_ask_for_few_completions) {
  connect();
  const uint64_t sends = counter("sends");
  const uint64_t completions = counter("completions");
  for (size_t i = 1; i <= 64; ++i) {
    BOOST_REQUIRE(near.link->send(1, pattern(64, i)));
    until([&] { return far.frames.size() == i; });
  }
  nic_model::settle();
  // Every send also has a completion at its receiver.
  const uint64_t posted = near.loop.counters().rdmaWorkRequests + far.loop.counters().rdmaWorkRequests;
  BOOST_TEST(counter("sends") - sends <= posted);
  BOOST_TEST(counter("completions") - completions <= posted + posted / 16);
}

BOOST_AUTO_TEST_CASE(a_device_without_atomics_offers_none) {
  nic_model::set("atomics", "off");
  connect();
  BOOST_TEST(near.link->limits().atomics == 0);
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
