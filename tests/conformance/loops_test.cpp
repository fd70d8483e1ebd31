// The ways to run a node: its own loop, a driver, and the bare descriptor. drivers_test.cpp has more on
// drivers.
#include <poll.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "host_loop.h"
#include "rig.h"

namespace errand::test {
namespace {

/// With no timer to wake it, a node that misses a wake-up stays asleep.
Options withoutTimers(Waiting waiting) {
  Options options = testOptions();
  options.waiting = waiting;
  options.spinTime = 20us;
  options.peerTimeout = options.progressTimeout = options.callTimeout = kForever;
  options.shmRingBytes = 64 * kKiB;
  options.creditBytes = 256 * kKiB;
  return options;
}

/// Lone calls after gaps of varied length, and now and then a burst that fills rings and uses up credit.
Task<> converse(Ref<Probe> probe, size_t rounds) {
  for (uint64_t round = 0; round < rounds; ++round) {
    const size_t sizeBytes = round % 97 == 0 ? 300 * kKiB : round % 61 == 0 ? 7 * kKiB : round % 64;
    auto calls = sendMany([&] { return probe.echoRequest(); }, round % 61 == 0 ? 50 : 1, sizeBytes);
    for (uint64_t tag = 0; tag < calls.size(); ++tag) {
      const Result<NoteReply> reply = co_await calls[tag];
      if (!isNote(*reply, tag, sizeBytes)) throw std::runtime_error("a reply is damaged");
    }
    const TimePoint end = now() + round * 7 % 40 * 1us;
    while (now() < end) continue;
  }
}

void serveUntilSignalled(const Arguments& arguments) {
  static std::atomic<Node*> running;
  Node node(optionsFrom(arguments));
  running = &node;
  std::signal(SIGTERM, [](int) { running.load()->stop(); });
  announce(node, node.spawn<Prober>(), arguments);
  node.run();
  say("slept " + std::to_string(node.counters().sleeps));
}
const ChildRole kStoppableServer("stoppable_server", serveUntilSignalled);

void serveUnderHost(const Arguments& arguments) {
  const auto host = HostLoop::make(arguments.at(1));
  Node node(optionsFrom(arguments));
  const auto driver = host->drive(node);
  announce(node, node.spawn<Prober>(), arguments);
  host->run();
}
const ChildRole kHostedServer("hosted_server", serveUnderHost);

struct Loops : Rig {
  /// Starts a conversation with a child. A timer ends it if it hangs.
  ChildServer& converseWith(const ChildRole& role, Waiting waiting, size_t rounds, std::function<void()> then,
                            const Arguments& extra = {}) {
    ChildServer& child = startChild(role, withoutTimers(waiting), freshAddress(), extra);
    client = &addNode(withoutTimers(waiting));
    probe = connect(*client, child.address);
    const auto end = [this, then](const Status& status) {
      if (outcome) return;
      outcome = status;
      then();
    };
    client->start(converse(probe, cappedCount(rounds))).then(end);
    client->sleep(2 * patience()).then([end](Status) {
      end(Error(ErrorCode::Failed, "a wake-up was lost"));
    });
    return child;
  }

  /// Gives how often the client and the server slept.
  std::pair<uint64_t, uint64_t> sleepsIn(Waiting waiting, size_t rounds) {
    ChildServer& child = converseWith(kStoppableServer, waiting, rounds, [this] { client->stop(); });
    const uint64_t before = client->counters().sleeps;
    client->run();
    BOOST_TEST(succeeded(outcome.value()));
    BOOST_TEST(succeeded(client->sleep(scaled(10ms)).wait()));
    const uint64_t sleeps = client->counters().sleeps - before;
    child.signal(SIGTERM);
    return {sleeps, std::stoull(hear(child, "slept "))};
  }

  ~Loops() {
    if (client != nullptr) destroy(*client);
  }

  std::optional<Status> outcome;
};

bool readable(const Node& node, Duration within) {
  pollfd descriptor{node.descriptor(), POLLIN, 0};
  return poll(&descriptor, 1, static_cast<int>(within / 1ms)) == 1;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(loops, Loops)

BOOST_AUTO_TEST_CASE(a_spinning_node_never_sleeps) {
  const auto [clientSleeps, serverSleeps] = sleepsIn(Waiting::Spin, 10);
  BOOST_TEST(clientSleeps + serverSleeps == 0U);
}

BOOST_AUTO_TEST_CASE(sleeping_nodes_lose_no_wake_up) {
  const auto [clientSleeps, serverSleeps] = sleepsIn(Waiting::Sleep, 600);
  BOOST_TEST((clientSleeps > 0 && serverSleeps > 0));
}

BOOST_AUTO_TEST_CASE(adaptive_nodes_lose_no_wake_up) {
  const auto [clientSleeps, serverSleeps] = sleepsIn(Waiting::Adaptive, 600);
  BOOST_TEST((clientSleeps > 0 && serverSleeps > 0));
}

ERRAND_TEST_UNDER_EACH_LOOP(nodes_lose_no_wake_up, Loops) {
  converseWith(kHostedServer, Waiting::Sleep, 600, [&] { host.stop(); }, {hostName});
  const auto driver = host.drive(*client);
  host.run();
  BOOST_TEST(succeeded(outcome.value()));
}

ERRAND_TEST_UNDER_EACH_LOOP(adaptive_nodes_lose_no_wake_up, Loops) {
  converseWith(kHostedServer, Waiting::Adaptive, 600, [&] { host.stop(); }, {hostName});
  const auto driver = host.drive(*client);
  host.run();
  BOOST_TEST(succeeded(outcome.value()));
}

ERRAND_TEST_UNDER_EACH_LOOP(an_adaptive_node_does_not_sleep_between_quick_calls, Loops) {
  Options options = testOptions();
  // Long enough for a reply on a busy machine, or on one core.
  options.spinTime = patience();
  client = &addNode(options);
  serverOptions.waiting = Waiting::Sleep;
  probe = connect(*client, startChild(kHostedServer, serverOptions, freshAddress(), {hostName}).address);
  const auto driver = host.drive(*client);
  const uint64_t before = client->counters().sleeps;
  client->start(converse(probe, 30)).then([&](const Status& status) {
    outcome = status;
    host.stop();
  });
  host.run();
  BOOST_TEST(succeeded(outcome.value()));
  BOOST_TEST(client->counters().sleeps == before);
}

BOOST_AUTO_TEST_CASE(a_host_with_only_the_descriptor_loses_no_wake_up) {
  converseWith(kServer, Waiting::Sleep, 600, [] {});
  while (!outcome) {
    if (!client->arm() || readable(*client, 3 * patience())) client->progress();
  }
  BOOST_TEST(succeeded(*outcome));
}

BOOST_AUTO_TEST_CASE(work_made_after_arming_makes_the_descriptor_readable) {
  start();
  until([&] { return client->arm() && !readable(*client, 0ms); });
  Promise<void> promise(*client);
  promise.pending().then([](Status) {});
  promise.fulfil();
  BOOST_TEST(readable(*client, 0ms));
  BOOST_TEST(!client->arm());
}

BOOST_AUTO_TEST_CASE(progress_is_bounded_however_much_is_ready) {
  client = &addNode();
  const size_t count = 20'000;
  size_t ran = 0;
  std::function<void(Status)> again = [&](Status) {
    if (++ran == count) return;
    Promise<void> promise(*client);
    promise.pending().then(again);
    promise.fulfil();
  };
  again({});
  BOOST_TEST(client->progress());
  BOOST_TEST(ran < count / 4);
  until([&] { return ran == count; });
}

BOOST_AUTO_TEST_CASE(stop_works_from_another_thread_and_ahead_of_run) {
  client = &addNode(withoutTimers(Waiting::Sleep));
  client->stop();
  client->run();

  const TimePoint began = now();
  Pending<void> rescue = client->sleep(patience());
  std::thread stopper;
  client->sleep(0ms).then([&](Status) {
    stopper = std::thread([&] {
      std::this_thread::sleep_for(5ms);
      client->stop();
    });
  });
  client->run();
  BOOST_REQUIRE(stopper.joinable());
  stopper.join();
  BOOST_TEST((now() - began < patience()));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_FIXTURE_TEST_SUITE(only_shm, Rig)

BOOST_AUTO_TEST_CASE(a_spinning_node_does_not_poll_idle_peers_and_still_hears_them) {
  serverOptions.waiting = Waiting::Spin;
  start();
  std::vector<std::pair<Node*, Ref<Probe>>> peers;
  for (int i = 0; i < 8; ++i) {
    Node& peer = addNode();
    peers.emplace_back(&peer, connect(peer, address));
  }
  // A peer rings the doorbell only if its ring is not being polled.
  size_t unpolled = 0;
  for (int attempt = 0; attempt < 20 && unpolled < peers.size() - 4; ++attempt) {
    runFor(30ms);
    unpolled = 0;
    for (const auto& [peer, target] : peers) {
      const uint64_t before = peer->counters().wakeUpsSent;
      BOOST_TEST(echoes(target));
      unpolled += peer->counters().wakeUpsSent - before;
    }
  }
  BOOST_TEST(unpolled >= peers.size() - 4);
  BOOST_TEST(server->counters().sleeps == 0U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
