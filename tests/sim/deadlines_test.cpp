// Deadlines and cancels, while handlers take time without awaiting.
#include "load_checks.h"

namespace workload {
namespace {

using namespace errand;
using namespace errand::test;

using CargoCall = Call<Cargo, Cargo>;

struct Scripted final : TargetActor {
  explicit Scripted(std::function<Task<>(CargoCall)> handler) : script(std::move(handler)) {}
  Task<> serial(SerialCall call) override { return script(std::move(call)); }
  std::function<Task<>(CargoCall)> script;
};

struct OneClient : CheckedRig {
  void setup() { connectClients(1); }

  /// Has the server run `handler` for a call with this timeout.
  void run(Duration timeout, std::function<Task<>(CargoCall)> handler) {
    server.publish("scripted", server.spawn<Scripted>(std::move(handler)));
    const auto target = node(0).connect<Target>("server:7000/scripted");
    (void)target.serialRequest().timeout(timeout).send().wait();
    simulation.runFor(2s);
  }
  /// The whole milliseconds that it worked, which are 1,000 at most.
  int workUntil(const std::function<bool()>& done) {
    int worked = 0;
    for (; worked < 1000 && !done(); ++worked) simulation.spend(1ms);
    return worked;
  }
};

/// Its handlers are not the rig's, which therefore does not know how long a turn may be.
struct Scripting : OneClient {
  void teardown() {}
};

BOOST_FIXTURE_TEST_SUITE(deadlines, OneClient)

BOOST_FIXTURE_TEST_CASE(a_handler_that_works_until_its_deadline_ends_then, Scripting) {
  int worked = 0;
  run(100ms, [&](CargoCall call) {
    worked = workUntil([&] { return now() >= call.deadline(); });
    return Task<>();
  });
  BOOST_TEST((worked == 100 || worked == 101), worked);
}

BOOST_FIXTURE_TEST_CASE(cancelled_becomes_true_in_a_handler_that_never_awaits, Scripting) {
  int worked = 0;
  run(100ms, [&](CargoCall call) {
    worked = workUntil([&] { return call.cancelled(); });
    return Task<>();
  });
  BOOST_TEST((worked == 100 || worked == 101), worked);
}

BOOST_FIXTURE_TEST_CASE(a_call_from_a_handler_that_has_worked_inherits_only_the_time_that_is_left,
                        Scripting) {
  Node backend(defaultOptions(), simulation.environment("backend"));
  std::vector<TimePoint> backendDeadlines;
  backend.publish("scripted", backend.spawn<Scripted>([&](CargoCall call) {
    backendDeadlines.push_back(call.deadline());
    return Task<>();
  }));
  backend.listen("*:7000");
  const auto remote = server.connect<Target>("backend:7000/scripted");
  remote.serialRequest().send().wait().value();

  TimePoint deadline;
  Status inTime, tooLate;
  run(100ms, [&](CargoCall call) -> Task<> {
    deadline = call.deadline();
    simulation.spend(60ms);
    auto first = remote.serialRequest().send();
    inTime = (co_await first).status();
    simulation.spend(60ms);
    auto second = remote.serialRequest().send();
    tooLate = (co_await second).status();
  });
  BOOST_TEST(succeeded(inTime));
  BOOST_TEST(failed(tooLate, ErrorCode::DeadlineExceeded, Delivery::NotDelivered));
  BOOST_TEST_REQUIRE(backendDeadlines.size() == 2U);
  BOOST_TEST(std::abs(milliseconds(backendDeadlines[1] - deadline)) < 1);
}

BOOST_AUTO_TEST_CASE(of_sixty_calls_of_20_ms_with_50_ms_to_live_only_those_in_time_start) {
  for (int i = 0; i < 60; ++i) send(0, {.compute = 20ms, .timeout = 50ms});
  runFor(2s);
  BOOST_TEST(count(served) == 2U);
  BOOST_TEST(count(started) <= 3U);
}

BOOST_AUTO_TEST_CASE(cancels_overtake_the_backlog) {
  for (int i = 0; i < 60; ++i) send(0, {.compute = 20ms});
  runFor(30ms);
  for (Outcome& outcome : outcomes) cancel(outcome);
  const Outcome& next = call(0, {});
  BOOST_TEST(count(started) == 3U);
  BOOST_TEST(milliseconds(next.latency()) < 11);
}

BOOST_AUTO_TEST_CASE(the_time_that_a_call_waits_in_a_socket_behind_a_backlog_counts) {
  for (int i = 0; i < 10; ++i) send(0, {.compute = 20ms});
  runFor(10ms);
  const Outcome& late = send(0, {.timeout = 50ms});
  runFor(1s);
  BOOST_TEST(!started(late));
  BOOST_TEST(count(served) == 10U);
}

BOOST_AUTO_TEST_CASE(a_call_that_expires_in_a_socket_behind_one_long_handler_never_starts) {
  send(0, {.compute = 200ms});
  runFor(10ms);
  const Outcome& late = send(0, {.timeout = 50ms, .aside = true});
  const Outcome& inTime = send(0, {.timeout = 195ms, .aside = true});
  runFor(1s);
  BOOST_TEST(!started(late));
  BOOST_TEST(served(inTime));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace workload
