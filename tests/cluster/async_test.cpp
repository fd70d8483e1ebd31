// Races, timeouts and locks, in the simulator. tests/threads has the thread pool's threads.
#include <errand/rpc/offload.h>

#include <thread>

#include "rig.h"

namespace errand::test {
namespace {

struct Tasks : Simulated {
  static Task<int> valueAfter(Duration wait, int value) {
    (co_await sleep(wait)).value();
    if (value < 0) throw Exception(ErrorCode::Failed, "as planned");
    co_return value;
  }
  /// Each takes as many seconds as its value, and fails then if that is negative.
  std::vector<Pending<int>> runners(const std::vector<int>& values) {
    std::vector<Pending<int>> all;
    all.reserve(values.size());
    for (const int value : values) all.push_back(client.start(valueAfter(abs(value) * 1s, value)));
    return all;
  }
  int64_t seconds() const { return (client.now() - start) / 1s; }

  const TimePoint start = client.now();
};

Task<> useFor(Pending<Permit> asked, Duration time, char name, std::string& order) {
  const Result<Permit> permit = co_await asked;
  if (!permit) co_return;
  order += name;
  (void)co_await sleep(time);
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(async_tools, Tasks)

BOOST_AUTO_TEST_CASE(when_any_gives_the_first_to_end_and_cancels_the_rest) {
  const auto first = whenAny(runners({9, -2, 5})).wait().value();
  BOOST_TEST((first.index == 1 && seconds() == 2));
  BOOST_TEST(failed(first.results[1], ErrorCode::Failed, "as planned"));
  BOOST_TEST(failed(first.results[0], ErrorCode::Cancelled));

  bool handlerCancelled = false;
  actors[0]->script = [&](MemoCall) -> Task<> { handlerCancelled = !co_await sleep(1h); };
  const auto mixed =
      whenAny(client.connect<Peer>("s0:7000/peer").writeRequest().send(), client.sleep(1s)).wait().value();
  BOOST_TEST((mixed.index == 1 && failed(std::get<0>(mixed.results), ErrorCode::Cancelled)));
  sim.runFor(1ms);
  BOOST_TEST(handlerCancelled);
}

BOOST_AUTO_TEST_CASE(a_race_ends_only_when_its_losers_have) {
  actors[0]->script = [](MemoCall) -> Task<> { (void)co_await sleep(3s); };
  const auto stubborn = [&]() -> Task<int> {
    (void)co_await sleep(1h);
    (void)co_await client.connect<Peer>("s0:7000/peer").writeRequest().independent().send();
    co_return 7;
  };
  std::vector<Pending<int>> all = runners({1});
  all.push_back(client.start(stubborn()));
  const auto first = whenAny(std::move(all)).wait().value();
  BOOST_TEST((first.index == 0 && seconds() == 4 && *first.results[1] == 7));
}

BOOST_AUTO_TEST_CASE(when_first_counts_successes_and_gives_up_early) {
  const auto quorum = whenFirst(2, runners({4, -1, 9, 3})).wait().value();
  BOOST_TEST((quorum.indexes == std::vector<size_t>{3, 0} && seconds() == 4));
  BOOST_TEST(failed(quorum.results[2], ErrorCode::Cancelled));
  BOOST_TEST(failed(whenFirst(2, runners({-1, 60, -2})).wait(), ErrorCode::Failed, Delivery::Unknown,
                    "fewer than 2 of 3"));
  BOOST_TEST(whenFirst(0, runners({60})).wait()->indexes.empty());
  std::vector<Pending<int>> ended = runners({-1, 1});
  sim.runFor(2s);
  const auto atOnce = whenFirst(1, std::move(ended)).wait();
  BOOST_TEST(atOnce->indexes[0] == 1U);
  BOOST_TEST(seconds() == 8);
  BOOST_TEST(failed(thrownBy([&] { (void)whenFirst(2, runners({1})); }), ErrorCode::InvalidArgument));
}

BOOST_AUTO_TEST_CASE(cancelling_dropping_or_destroying_reaches_every_runner) {
  int ended = 0;
  const auto sleeper = [&]() -> Task<> { ended += co_await sleep(1h) ? 0 : 1; };
  const auto racer = [&](Node& node) -> Task<> {
    auto racing = withTimeout(whenAny(node.start(sleeper()), node.start(sleeper())), 2h);
    (void)co_await racing;
  };
  auto cancelled = client.start(racer(client));
  auto dropped = whenAny(client.start(sleeper()), client.start(sleeper()));
  auto orphaned = servers[0]->start(racer(*servers[0]));
  sim.runFor(1s);
  cancelled.cancel();
  dropped = {};
  servers[0].reset();
  sim.runFor(1s);
  BOOST_TEST((ended == 6 && cancelled.ready() && orphaned.ready()));
}

BOOST_AUTO_TEST_CASE(a_timeout_ends_any_pending) {
  Promise<int> never(client);
  BOOST_TEST(
      failed(withTimeout(never.pending(), 2s).wait(), ErrorCode::DeadlineExceeded, "timeout passed (2"));
  BOOST_TEST(!never.wanted());
  BOOST_TEST(failed(withTimeout(client.start(valueAfter(1h, 1)), 1s).wait(), ErrorCode::DeadlineExceeded));
  BOOST_TEST(withTimeout(client.start(valueAfter(1s, 5)), 1h).wait().value() == 5);
  const Ref<Peer> peer = client.connect<Peer>("s1:7000/peer");
  BOOST_TEST(numberIn(withTimeout(peer.writeRequest().send(), 1h).wait()) == 1U);
  sim.stall("s1", 1h);
  BOOST_TEST(failed(withTimeout(peer.writeRequest().send(), 1s).wait(), ErrorCode::DeadlineExceeded,
                    Delivery::Unknown));
  BOOST_TEST(seconds() == 5);
}

BOOST_AUTO_TEST_CASE(a_semaphore_is_fair_and_a_cancelled_wait_takes_nothing) {
  Semaphore semaphore(client, 3);
  std::string order;
  auto a = client.start(useFor(semaphore.acquire(2), 1s, 'a', order));
  auto b = client.start(useFor(semaphore.acquire(3), 1s, 'b', order));
  auto c = client.start(useFor(semaphore.acquire(3), 1s, 'c', order));
  auto d = client.start(useFor(semaphore.acquire(1), 1s, 'd', order));
  sim.runFor(500ms);
  BOOST_TEST((order == "a" && !semaphore.tryAcquire()));
  b.cancel();
  d.wait().value();
  BOOST_TEST((order == "acd" && seconds() == 3));

  const Permit held = semaphore.tryAcquire(2);
  auto large = semaphore.acquire(3), small = semaphore.acquire(1);
  large = {};
  BOOST_TEST((small.ready() && semaphore.available() == 0));
  small = {};
  BOOST_TEST(semaphore.available() == 1U);
  BOOST_TEST(failed(semaphore.acquire(4).wait(), ErrorCode::InvalidArgument));
}

BOOST_AUTO_TEST_CASE(a_mutex_by_key_orders_handlers_and_forgets_idle_keys) {
  KeyedMutex locks;
  std::string order;
  actors[0]->script = [&](MemoCall call) {
    const uint64_t number = call.params().getNumber();
    return useFor(locks.lock(number < 3 ? "x" : "y"), 1s, static_cast<char>('0' + number), order);
  };
  std::vector<PendingCall<Memo>> calls;
  for (uint64_t number = 0; number < 4; ++number) {
    auto request = client.connect<Peer>("s0:7000/peer").writeRequest();
    request.setNumber(number);
    calls.push_back(request.timeout(number == 1 ? 500ms : 1h).send());
  }
  (void)whenAll(std::move(calls)).wait();
  BOOST_TEST((order == "032" && seconds() == 2 && locks.size() == 0));
  BOOST_TEST(failed(thrownBy([&] { (void)locks.lock("x"); }), ErrorCode::InvalidArgument, "its node"));
}

BOOST_AUTO_TEST_CASE(a_permit_outlives_its_lock_whose_waiters_fail) {
  auto mutex = std::make_unique<Mutex>(client);
  auto byKey = std::make_unique<KeyedMutex>(client);
  const Permit one = mutex->tryLock(), other = byKey->tryLock("k");
  auto waiting = mutex->lock(), waitingForKey = byKey->lock("k");
  mutex.reset();
  byKey.reset();
  BOOST_TEST(
      (failed(waiting.wait(), ErrorCode::Cancelled) && failed(waitingForKey.wait(), ErrorCode::Cancelled)));
}

BOOST_AUTO_TEST_CASE(a_thread_pool_starts_no_thread_in_a_simulation) {
  ThreadPool pool(2);
  BOOST_TEST((offload(client, pool, [] { return std::this_thread::get_id(); }).wait().value() ==
              std::this_thread::get_id()));
  bool ran = false;
  auto cancelled = offload(client, pool, [&] { ran = true; });
  cancelled.cancel();
  sim.runFor(1s);
  BOOST_TEST((failed(cancelled.wait(), ErrorCode::Cancelled) && !ran));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
