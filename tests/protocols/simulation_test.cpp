// The simulator as its users see it.
#include "echo.h"

#include <errand/protocols/worker.h>

namespace errand::test {
namespace {

Options anyTransport() {
  Options options = pinnedOptions();
  options.transports = "auto";
  return options;
}

struct Rig {
  explicit Rig(SimulationOptions options = {}) : simulation(std::move(options)) {
    simulation.addHost("server", [this] {
      ++boots;
      return std::make_shared<EchoServer>(simulation, anyTransport());
    });
    ref = client.connect<Echo>("server:7000/echo");
  }

  /// The virtual time that a call takes.
  Duration timeOfEcho() {
    const TimePoint start = simulation.now();
    BOOST_TEST(sendEcho(ref, 5).wait()->getValue() == 5U);
    return simulation.now() - start;
  }
  PendingCall<Echo::WaitResults> sendEndless() {
    auto call = ref.waitRequest().timeout(kForever).send();
    call.delivered().wait().value();
    return call;
  }

  int boots = 0;
  Simulation simulation;
  Node client{anyTransport(), simulation.environment("client")};
  Ref<Echo> ref;
};

/// Works for as many milliseconds as it is told, and returns them.
struct Computer final : EchoActor {
  explicit Computer(Simulation& world) : simulation(world) {}
  Task<> echo(EchoCall call) override {
    const TimePoint start = simulation.now();
    simulation.spend(call.params().getValue() * 1ms);
    call.results().setValue((simulation.now() - start) / 1ms);
    return {};
  }
  Simulation& simulation;
};

BOOST_AUTO_TEST_SUITE(simulator)

BOOST_AUTO_TEST_CASE(waiting_on_one_node_runs_the_others_on_either_link) {
  for (const bool rdma : {false, true}) {
    Rig rig({.latency = 500ms, .rdma = rdma});
    rig.timeOfEcho();
    const Duration roundTrip = rig.timeOfEcho();
    BOOST_TEST((roundTrip >= 1s && roundTrip <= 1501ms));
    BOOST_TEST(rig.ref.connection()->transport == (rdma ? "verbs" : "tcp"));
  }
}

BOOST_AUTO_TEST_CASE(a_chain_of_three_pipelined_calls_takes_one_round_trip) {
  struct Link final : ChainActor {
    explicit Link(uint32_t place) : depth(place) {}
    Task<> next(NextCall call) override {
      call.results().setChain(node().spawnOwned<Link>(depth + 1).ref());
      call.results().setDepth(depth);
      return {};
    }
    const uint32_t depth;
  };
  for (const bool rdma : {false, true}) {
    Simulation simulation({.latency = 100ms, .rdma = rdma});
    Node server(anyTransport(), simulation.environment("server"));
    server.publish("chain", server.spawn<Link>(1));
    server.listen("*:7000");
    Node client(anyTransport(), simulation.environment("client"));
    const auto first = client.connect<Chain>("server:7000/chain");
    first.nextRequest().send().wait().value();

    const TimePoint start = simulation.now();
    const Ref<Chain> second = first.nextRequest().send().pipeline().getChain();
    const Ref<Chain> third = second.nextRequest().send().pipeline().getChain();
    BOOST_TEST(third.nextRequest().send().wait()->getDepth() == 3U);
    // A round trip takes 200 to 300 ms, so two take at least 400.
    const Duration taken = simulation.now() - start;
    BOOST_TEST((taken >= 200ms && taken <= 301ms));
  }
}

BOOST_FIXTURE_TEST_CASE(run_and_spinning_on_progress_run_the_others_too, Rig) {
  auto call = sendEcho(ref, 1);
  simulation.after(1h, [&] { client.stop(); });
  client.run();
  BOOST_TEST(call.ready());

  auto request = ref.waitRequest();
  request.setMilliseconds(200);
  auto slow = request.send();
  for (int turns = 0; turns < 10'000 && !slow.ready(); ++turns) client.progress();
  BOOST_TEST_REQUIRE(slow.ready());
  BOOST_TEST(succeeded(slow.wait()));
}

BOOST_AUTO_TEST_CASE(a_node_that_has_stopped_waiting_still_answers) {
  Simulation simulation;
  EchoServer server(simulation);
  server.node.sleep(1s).wait().value();
  Node client(pinnedOptions(), simulation.environment("client"));
  BOOST_TEST(succeeded(sendEcho(client.connect<Echo>("server:7000/echo"), 1).wait()));
}

BOOST_AUTO_TEST_CASE(workers_run_in_it_and_may_be_destroyed_by_their_own_handlers) {
  Simulation simulation({.rdma = true});
  auto receiver = std::make_unique<Worker>(anyTransport(), simulation.environment("a"));
  Worker sender(anyTransport(), simulation.environment("b"));
  receiver->onMessage(1, [&](Message&) { receiver.reset(); });
  const Endpoint endpoint = sender.connect(receiver->listen("*:0"));
  BOOST_TEST(succeeded(endpoint.send(1, {}, {}, {.sync = true}).wait()));
  BOOST_TEST(simulation.runUntil([&] { return !endpoint.status(); }, 1s));
}

BOOST_FIXTURE_TEST_CASE(a_wait_that_nothing_can_end_says_so, Rig) {
  BOOST_TEST(failed(thrownBy([&] { client.run(); }), ErrorCode::Deadlock, "can make no progress"));
  BOOST_TEST(
      failed(thrownBy([&] { simulation.runUntil([] { return false; }); }), ErrorCode::Deadlock, "seed 1"));
  BOOST_TEST(!simulation.runUntil([] { return false; }, 1s));
  timeOfEcho();
  simulation.crash("client");
  BOOST_TEST(failed(thrownBy([&] { client.run(); }), ErrorCode::Deadlock, "has crashed"));
}

BOOST_AUTO_TEST_CASE(a_wait_that_heartbeats_keep_going_ends_at_the_time_limit) {
  Rig rig({.timeLimit = 5min});
  auto call = rig.sendEndless();
  BOOST_TEST(failed(thrownBy([&] { (void)call.wait(); }), ErrorCode::Deadlock, "timeLimit (300s)"));
}

BOOST_FIXTURE_TEST_CASE(a_stall_or_a_partition_delays_calls_until_it_ends_or_is_healed, Rig) {
  timeOfEcho();
  for (const bool stall : {false, true}) {
    const auto strike = [&](Duration duration) {
      stall ? simulation.stall("server", duration) : simulation.partition("client", "server", duration);
    };
    strike(3s);
    Duration taken = timeOfEcho();
    BOOST_TEST((taken >= 3s && taken < 3001ms));
    strike(kForever);
    simulation.after(1s, [&] { simulation.heal(); });
    taken = timeOfEcho();
    BOOST_TEST((taken >= 1s && taken < 1001ms));
  }
}

BOOST_AUTO_TEST_CASE(handlers_on_two_hosts_spend_time_at_once_while_a_third_goes_on) {
  for (const bool rdma : {false, true}) {
    Rig rig({.rdma = rdma});
    Simulation& simulation = rig.simulation;
    Node quick(anyTransport(), simulation.environment("quick"));
    Node slow(anyTransport(), simulation.environment("slow"));
    for (Node* node : {&quick, &slow}) {
      node->publish("computer", node->spawn<Computer>(simulation));
      node->listen("*:7000");
    }
    const TimePoint start = simulation.now();
    auto brief = sendEcho(rig.client.connect<Echo>("quick:7000/computer"), 100);
    auto lengthy = sendEcho(rig.client.connect<Echo>("slow:7000/computer"), 300);
    simulation.runFor(10ms);
    BOOST_TEST((rig.timeOfEcho() < 1ms));
    // It arrives while the handler is at work, and waits for that.
    auto behind = sendEcho(rig.client.connect<Echo>("slow:7000/computer"), 0);
    BOOST_TEST(brief.wait()->getValue() == 100U);
    BOOST_TEST((simulation.now() - start) / 1ms == 100);
    BOOST_TEST(succeeded(behind.wait()));
    BOOST_TEST((simulation.now() - start) / 1ms == 300);
    BOOST_TEST(lengthy.wait()->getValue() == 300U);
    BOOST_TEST(simulation.longestTurn("slow") / 1ms == 300);
    BOOST_TEST(simulation.longestTurn("server") / 1ms == 0);
  }
}

BOOST_FIXTURE_TEST_CASE(the_node_that_is_waiting_can_spend_time_too, Rig) {
  const TimePoint start = simulation.now();
  auto remote = sendEcho(ref, 1);
  BOOST_TEST(sendEcho(client.spawn<Computer>(simulation).ref(), 50).wait()->getValue() == 50U);
  BOOST_TEST((simulation.now() - start) / 1ms == 50);
  BOOST_TEST(succeeded(remote.wait()));
  BOOST_TEST((simulation.now() - start) / 1ms == 50);
}

BOOST_AUTO_TEST_CASE(with_spinning_on_nodes_wait_as_their_options_say) {
  const auto sleepsInAHundredCalls = [](bool spinning, Waiting waiting) {
    Simulation simulation({.spinning = spinning});
    Options options = pinnedOptions();
    options.waiting = waiting;
    EchoServer server(simulation, options);
    Node client(options, simulation.environment("client"));
    const auto ref = client.connect<Echo>("server:7000/echo");
    const TimePoint start = simulation.now();
    for (int call = 0; call < 100; ++call) sendEcho(ref, 1).wait().value();
    BOOST_TEST((simulation.now() - start < 15ms));
    const uint64_t sleeps = server.node.counters().sleeps + client.counters().sleeps;
    if (waiting != Waiting::Spin) simulation.runFor(1h);
    return sleeps;
  };
  BOOST_TEST(sleepsInAHundredCalls(false, Waiting::Spin) >= 200U);
  BOOST_TEST(sleepsInAHundredCalls(true, Waiting::Sleep) >= 200U);
  BOOST_TEST(sleepsInAHundredCalls(true, Waiting::Adaptive) < 20U);
  BOOST_TEST(sleepsInAHundredCalls(true, Waiting::Spin) == 0U);
}

BOOST_AUTO_TEST_CASE(a_slow_reader_or_sender_moves_bytes_at_its_rate_until_it_is_healed) {
  for (const bool rdma : {false, true}) {
    for (const bool reader : {false, true}) {
      Rig rig({.rdma = rdma});
      rig.timeOfEcho();
      const auto timeOfCalls = [&] {
        Duration taken{};
        for (int call = 0; call < 100; ++call) taken += rig.timeOfEcho();
        return taken;
      };
      reader ? rig.simulation.slowReads("server", 1000) : rig.simulation.slowSends("client", 1000);
      // A call is 40 to 100 bytes.
      const Duration slowly = timeOfCalls();
      BOOST_TEST((slowly > 4s && slowly < 10s), slowly / 1ms);
      rig.simulation.heal();
      BOOST_TEST((timeOfCalls() < 20ms));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_reset_or_a_crashed_process_shows_at_once_and_a_power_cut_by_silence) {
  for (const bool rdma : {false, true}) {
    Rig rig({.rdma = rdma});
    auto call = rig.sendEndless();
    rig.simulation.reset("server", "client");
    BOOST_TEST(failed(call.wait(), ErrorCode::Disconnected, Delivery::Delivered, "reset by the network"));

    call = rig.sendEndless();
    rig.simulation.crash("server");
    BOOST_TEST(failed(call.wait(), ErrorCode::Disconnected, Delivery::Delivered, "reset by the peer"));
    BOOST_TEST(
        failed(sendEcho(rig.ref, 1).wait(), ErrorCode::Disconnected, Delivery::NotDelivered, "refused"));
    rig.simulation.restart("server");

    call = rig.sendEndless();
    rig.simulation.crash("server", Simulation::Crash::Power);
    BOOST_TEST(failed(call.wait(), ErrorCode::Disconnected, Delivery::Delivered, "silent for peerTimeout"));
    BOOST_TEST(failed(sendEcho(rig.ref, 1).wait(), ErrorCode::Disconnected, "connectTimeout"));
    rig.simulation.heal();
    rig.timeOfEcho();
    BOOST_TEST(rig.boots == 3);
  }
}

BOOST_AUTO_TEST_CASE(a_seed_repeats_its_trace_and_another_does_not) {
  const auto play = [](uint64_t seed) {
    std::string trace;
    Rig rig({.seed = seed, .trace = [&](std::string_view line) { trace += line; }});
    rig.simulation.setFaults({.delay = 0.2,
                              .shortIo = 0.2,
                              .noRoom = 0.2,
                              .stallsPerSecond = 5,
                              .resetsPerSecond = 10,
                              .partitionsPerSecond = 10,
                              .crashesPerSecond = 5,
                              .maxOutage = 100ms,
                              .slowReadersPerSecond = 5,
                              .slowSendersPerSecond = 5});
    for (uint64_t value = 0; value < 100; ++value) {
      if (const auto reply = sendEcho(rig.ref, value).wait()) BOOST_TEST(reply->getValue() == value);
      rig.simulation.runFor(40ms);
    }
    for (size_t fault = 0; fault < detail::sim::kFaultKinds; ++fault)
      BOOST_TEST(rig.simulation.count(static_cast<Fault>(fault)) > 0U, toString(static_cast<Fault>(fault)));
    return std::pair(rig.simulation.traceHash(), trace);
  };
  const auto first = play(1);
  BOOST_TEST((play(1) == first));
  BOOST_TEST(play(2).first != first.first);
  BOOST_TEST(contains(first.second, "server crash"));
}

BOOST_FIXTURE_TEST_CASE(names_and_ports_behave_as_on_a_network, Rig) {
  const auto call = [&](const std::string& address) {
    return sendEcho(client.connect<Echo>(address + "/echo"), 1).wait();
  };
  BOOST_TEST(failed(call("nowhere:7000"), ErrorCode::Disconnected, "no such simulated host"));
  BOOST_TEST(failed(call("localhost:7000"), ErrorCode::Disconnected, "refused"));
  client.publish("echo", client.spawn<EchoServer::Echoer>());
  for (const char* address : {"*:0", "127.0.0.1:0", "unix:@echo"})
    BOOST_TEST(succeeded(call(client.listen(address))), address);
  Node neighbour(pinnedOptions(), simulation.environment("server"));
  BOOST_TEST(failed(thrownBy([&] { neighbour.listen("*:7000"); }), ErrorCode::Failed, "in use"));
  BOOST_TEST(
      failed(thrownBy([&] { neighbour.listen("client:1"); }), ErrorCode::InvalidArgument, "\"server\""));
}

BOOST_FIXTURE_TEST_CASE(bad_arguments_throw, Rig) {
  constexpr ErrorCode kBad = ErrorCode::InvalidArgument;
  BOOST_TEST(failed(thrownBy([&] { simulation.crash("sever"); }), ErrorCode::NotFound, "no host \"sever\""));
  BOOST_TEST(failed(thrownBy([&] { simulation.environment("a b"); }), kBad, "bad host name"));
  BOOST_TEST(failed(thrownBy([&] { simulation.setFaults({.delay = 2}); }), kBad, "from 0 to 1"));
  BOOST_TEST(failed(thrownBy([&] { simulation.runFor(-1s); }), kBad, "negative"));
  BOOST_TEST(failed(thrownBy([&] { simulation.spend(1s); }), kBad, "handlers, tasks and callbacks"));
  BOOST_TEST(failed(thrownBy([&] { simulation.slowReads("client", 0); }), kBad, "at least one byte"));
  BOOST_TEST(failed(thrownBy([&] { client.descriptor(); }), kBad, "no descriptor"));
  BOOST_TEST(failed(thrownBy([] { Simulation({.streamBufferBytes = 0}); }), kBad, "streamBufferBytes"));
}

BOOST_AUTO_TEST_CASE(a_node_may_outlive_it) {
  auto simulation = std::make_unique<Simulation>();
  EchoServer server(*simulation);
  auto call = sendEcho(server.node.connect<Echo>("server:7000/echo"), 1);
  simulation.reset();
  BOOST_TEST(failed(thrownBy([&] { (void)call.wait(); }), ErrorCode::InvalidArgument, "has been destroyed"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
