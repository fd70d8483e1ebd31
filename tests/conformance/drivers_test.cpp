// What a host may expect of a loop driver. Every test runs under libevent, Asio and libuv.
#include <thread>

#include "host_loop.h"
#include "worker_rig.h"

namespace errand::test {
namespace {

using std::chrono::milliseconds;

/// How often the host's loop wakes before a timer of its own ends the wait.
size_t wakeUpsWithin(HostLoop& host, milliseconds time) {
  bool over = false;
  host.after(time, [&] { over = true; });
  size_t wakeUps = 0;
  host.runOnce();
  while (!over) {
    ++wakeUps;
    host.runOnce();
  }
  return wakeUps;
}

/// Runs the loop until `condition`, which is asked after each event.
void runHostUntil(HostLoop& host, const std::function<bool()>& condition) {
  host.after(std::chrono::duration_cast<milliseconds>(patience()), [] {});
  const TimePoint limit = now() + patience() / 2;
  while (!condition() && now() < limit) host.runOnce();
  host.after(0ms, [] {});
  BOOST_REQUIRE_MESSAGE(now() < limit, "the host waited in vain");
}

/// Keeps calls in flight without a break, and counts the replies that come while a host's timer is due.
struct Flood {
  /// The most jobs in a turn, times the turns that may pass before a loop gets to a timer.
  static constexpr size_t kTolerated = 512 * 8;
  static constexpr size_t kFirings = 10;

  void call(const Ref<Probe>& target) {
    ++inFlight;
    target.echoRequest().send().then([this, target](const Result<NoteReply>& reply) {
      --inFlight;
      if (!reply) failure = reply.error();
      if (!failure || firings == kFirings || worst > kTolerated) return host.stop();
      worst = std::max(worst, ++sinceDue);
      if (!std::exchange(timerSet, true)) setTimer();
      call(target);
    });
  }

  void setTimer() {
    sinceDue = 0;
    host.after(0ms, [this] {
      timerSet = false;
      ++firings;
    });
  }

  HostLoop& host;
  Status failure{};
  size_t inFlight = 0;
  size_t firings = 0;
  size_t sinceDue = 0;
  size_t worst = 0;
  bool timerSet = false;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(drivers)

ERRAND_TEST_UNDER_EACH_LOOP(the_hosts_timers_stay_punctual_in_a_flood, Pair) {
  const auto serverDriver = host.drive(*server);
  const auto clientDriver = host.drive(*client);
  // Calls within the node never leave it idle, so nothing but the bound on a turn lets the host in.
  const Ref<Probe> local = client->spawn<Prober>().ref();
  Flood flood{host};
  for (size_t i = 0; i < cappedCount(400); ++i) {
    flood.call(probe);
    flood.call(local);
  }
  while (flood.inFlight > 0) host.run();
  BOOST_TEST(succeeded(flood.failure));
  BOOST_TEST(flood.firings == Flood::kFirings);
  BOOST_TEST(flood.worst <= Flood::kTolerated);
}

ERRAND_TEST_UNDER_EACH_LOOP(idle_nodes_do_not_wake_the_host, Pair) {
  BOOST_TEST(echoes(probe));
  const auto serverDriver = host.drive(*server);
  const auto clientDriver = host.drive(*client);
  // The last acknowledgements may still be on their way at first.
  size_t wakeUps = 1;
  for (int attempt = 0; attempt < 10 && wakeUps > 0; ++attempt) wakeUps = wakeUpsWithin(host, 50ms);
  BOOST_TEST(wakeUps == 0U);
}

ERRAND_TEST_UNDER_EACH_LOOP(spinning_nodes_never_sleep_and_still_let_the_host_run, Rig) {
  clientOptions.waiting = serverOptions.waiting = Waiting::Spin;
  start();
  const auto serverDriver = host.drive(*server);
  const auto clientDriver = host.drive(*client);
  PendingNote call = probe.echoRequest().send();
  runHostUntil(host, [&] { return call.ready(); });
  BOOST_TEST(succeeded(call.wait()));
  size_t passes = 0;
  for (int attempt = 0; attempt < 100 && passes < 20; ++attempt) passes = wakeUpsWithin(host, 10ms);
  BOOST_TEST(passes >= 20U);
  BOOST_TEST(client->counters().sleeps + server->counters().sleeps == 0U);
}

ERRAND_TEST_UNDER_EACH_LOOP(an_awaited_peer_costs_only_its_heartbeats, Rig) {
  const auto beat = std::chrono::duration_cast<milliseconds>(scaled(100ms));
  clientOptions.peerTimeout = 5 * beat;
  clientOptions.waiting = serverOptions.waiting = Waiting::Sleep;  // The slices of a spin would count too.
  start();
  PendingNote held = hold();
  const auto serverDriver = host.drive(*server);
  const auto clientDriver = host.drive(*client);
  const uint64_t framesBefore = client->counters().framesSent;
  const TimePoint began = now();
  size_t wakeUps = 0;
  while (client->counters().framesSent == framesBefore && now() - began < patience())
    wakeUps += wakeUpsWithin(host, beat);
  BOOST_TEST(client->counters().framesSent > framesBefore);
  // A beat is the timer, the ping and its answer, and each may take a few passes.
  BOOST_TEST(wakeUps <= 16 * static_cast<size_t>((now() - began) / beat + 1));
  actor->release();
  BOOST_TEST(succeeded(finish(held)));
}

ERRAND_TEST_UNDER_EACH_LOOP(work_from_the_host_or_another_thread_wakes_the_node, Pair) {
  const auto serverDriver = host.drive(*server);
  const auto clientDriver = host.drive(*client);
  wakeUpsWithin(host, 10ms);
  PendingNote call = probe.echoRequest().send();
  runHostUntil(host, [&] { return call.ready(); });
  BOOST_TEST(succeeded(call.wait()));

  // `wait` runs the node behind the driver's back.
  BOOST_TEST(succeeded(client->sleep(0ms).wait()));
  bool ran = false;
  std::thread([&, poster = client->poster()] { poster.post([&](Node&) { ran = true; }).value(); }).join();
  runHostUntil(host, [&] { return ran; });
}

// By then a polling node may have taken that connection out of epoll.
ERRAND_TEST_UNDER_EACH_LOOP(nothing_is_missed_after_a_long_ping_pong, Pair) {
  Node& third = addNode();
  const Ref<Probe> fromThird = connect(third, address);
  auto serverDriver = host.drive(*server);
  const auto clientDriver = host.drive(*client);
  const auto thirdDriver = host.drive(third);
  const auto converse = [&](const Ref<Probe>& target, int calls) {
    for (int i = 0; i < calls; ++i) {
      PendingNote call = target.echoRequest().send();
      runHostUntil(host, [&] { return call.ready(); });
      BOOST_REQUIRE(succeeded(call.wait()));
    }
  };
  const std::function<void()> interruptions[] = {
      [&] { converse(fromThird, 1); },
      [&] { BOOST_TEST(succeeded(server->sleep(0ms).wait())); },
      [&] { BOOST_TEST(echoes(probe)); },
      [&] {
        serverDriver.reset();
        serverDriver = host.drive(*server);
      },
      [&] {
        // A node that is never idle is never armed.
        const auto spin = [](Ref<Probe> local) -> Task<> {
          while (true) (co_await local.echoRequest().send()).value();
        };
        const Pending<void> busy = server->start(spin(server->spawn<Prober>().ref()));
        converse(probe, 3);
      },
      [&] {
        const uint64_t before = server->gauges().connections;
        destroy(*std::exchange(client, nullptr));
        runHostUntil(host, [&] { return server->gauges().connections < before; });
      }};
  for (const auto& interrupt : interruptions) {
    converse(probe, 140);
    interrupt();
  }
  converse(fromThird, 1);
}

ERRAND_TEST_UNDER_EACH_LOOP(a_second_driver_is_refused, Rig) {
  Node& node = addNode();
  const auto driver = host.drive(node);
  BOOST_TEST(failed(thrownBy([&] { host.drive(node); }), ErrorCode::InvalidArgument, "has a driver"));
  const Pending<void> nap = node.sleep(1ms);
  runHostUntil(host, [&] { return nap.ready(); });
}

ERRAND_TEST_UNDER_EACH_LOOP(the_loop_ends_when_its_node_goes_in_a_callback, Rig) {
  for (const bool fromHost : {false, true}) {
    Node& node = addNode();
    const auto driver = host.drive(node);
    const Pending<void> forever = node.sleep(kForever);
    if (fromHost) {
      host.after(1ms, [&] { destroy(node); });
    } else {
      node.sleep(1ms).then([&](Status) { destroy(node); });
    }
    host.run();
    BOOST_TEST(forever.ready());
  }
}

ERRAND_TEST_UNDER_EACH_LOOP(a_driver_may_go_or_be_replaced_in_a_callback, Pair) {
  auto driver = host.drive(*client);
  client->sleep(1ms).then([&](Status) {
    driver.reset();
    driver = host.drive(*client);
    client->sleep(1ms).then([&](Status) { driver.reset(); });
  });
  host.run();
  BOOST_TEST(!driver);
  BOOST_TEST(echoes(probe));
}

ERRAND_TEST_UNDER_EACH_LOOP(node_driver_and_loop_may_all_end_in_one_handler, Rig) {
  for (const bool driverFirst : {false, true}) {
    start();
    auto serverDriver = host.drive(*server);
    const auto clientDriver = host.drive(*client);
    actor->onScript = [&](NoteCall) -> Task<> {
      if (driverFirst) serverDriver.reset();
      destroy(*std::exchange(server, nullptr));
      serverDriver.reset();
      host.stop();
      return {};
    };
    PendingNote call = probe.scriptRequest().send();
    host.run();
    BOOST_TEST(server == nullptr);
    BOOST_TEST(actor.stopped());
    runHostUntil(host, [&] { return call.ready(); });
  }
}

ERRAND_TEST_UNDER_EACH_LOOP(workers_are_driven_too, WorkerPair) {
  const auto senderDriver = host.drive(*sender);
  const auto receiverDriver = host.drive(*receiver);
  BOOST_TEST(failed(thrownBy([&] { host.drive(*sender); }), ErrorCode::InvalidArgument, "has a driver"));
  const ByteList sent(kMiB, std::byte{7});
  ByteList received(kMiB);
  const Registration registration = sender->registerMemory(sent).value();
  BOOST_TEST(failed(sender->registerMemory(sent), ErrorCode::InvalidArgument, "overlaps"));

  wakeUpsWithin(host, 10ms);
  const auto receiving = receiver->receiveTag({.tag = 1}, received);
  const auto sending = out.sendTag(1, sent, {.sync = true});
  runHostUntil(host, [&] { return receiving.ready() && sending.ready(); });
  BOOST_TEST((received == sent));

  sender->submit([&] { destroy(*sender); }).value();
  receiver->onClose([&](const Endpoint&, const Error&) { destroy(*receiver); });
  host.run();
  BOOST_TEST(!in.status().ok());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
