#include "rig.h"

namespace errand::test {
namespace {

/// A host's pool, which has a new thread for each piece of work.
class Pool {
 public:
  Executor executor() {
    return [this](std::function<void()> work) { threads_.emplace_back(std::move(work)); };
  }

 private:
  std::vector<std::jthread> threads_;
};

/// Work that says when it has started, and goes on until a while after the poster's node, if any, is going.
struct Slow {
  auto work(Poster poster = {}) {
    return [this, poster] {
      started.set();
      while (poster.post([](Node&) {})) std::this_thread::sleep_for(1ms);
      // Long enough for a caller that did not wait to be caught. One that does passes at any speed.
      std::this_thread::sleep_for(30ms);
      ended = true;
    };
  }
  Event started;
  bool ended = false;
};

BOOST_AUTO_TEST_SUITE(offloading)

BOOST_AUTO_TEST_CASE(a_handler_awaits_work_while_its_node_serves_others) {
  Pool pool;
  Event started, release;
  const auto script = [&](Member member, LoadCall call) -> Task<> {
    const uint64_t number = call.params().getNumber();
    const auto home = std::this_thread::get_id();
    // It holds the call, whose count of owners only the node's thread may touch.
    auto doubled = offload(member.node(), pool.executor(), [&, call] {
      started.set();
      release.wait();
      require(std::this_thread::get_id() != home, "another thread");
      return std::make_unique<uint64_t>(2 * number);
    });
    const auto result = co_await doubled;
    call.results().setNumber(**result);
  };
  const Shards shards(1, script);
  Node client;
  const auto shard = client.connect<Shard>(shards.name());
  auto request = shard.scriptRequest();
  request.setNumber(21);
  auto call = request.send();
  call.delivered().wait().value();
  started.wait();
  BOOST_TEST(whereIs(shard) == 0);
  release.set();
  BOOST_TEST(call.wait()->getNumber() == 42);
}

BOOST_AUTO_TEST_CASE(an_exception_from_the_work_is_its_error) {
  Pool pool;
  Node node;
  const auto work = [] { throw Exception(ErrorCode::NotFound, "no such file"); };
  BOOST_TEST(failed(offload(node, pool.executor(), work).wait(), ErrorCode::NotFound, "no such file"));
}

BOOST_AUTO_TEST_CASE(a_pool_that_drops_the_work_or_throws_ends_the_await) {
  Pool pool;
  Node node;
  int ran = 0;
  const auto work = [&] { ++ran; };
  const Executor drops = [](const auto&) {};
  const Executor dropsLater = [&](std::function<void()> dropped) {
    pool.executor()([dropped = std::move(dropped)] {});
  };
  const Executor throws = [](const auto&) { throw Exception(ErrorCode::Overloaded, "the pool is full"); };
  BOOST_TEST(failed(offload(node, drops, work).wait(), ErrorCode::Failed, "dropped the work"));
  BOOST_TEST(failed(offload(node, dropsLater, work).wait(), ErrorCode::Failed, "dropped the work"));
  BOOST_TEST(failed(offload(node, throws, work).wait(), ErrorCode::Overloaded, "the pool is full"));
  BOOST_TEST(ran == 0);
}

BOOST_AUTO_TEST_CASE(work_runs_once_even_if_the_pool_calls_it_twice_and_inline) {
  Node node;
  int ran = 0;
  const Executor twice = [](const std::function<void()>& work) {
    work();
    work();
  };
  BOOST_TEST(offload(node, twice, [&] { return ++ran; }).wait().value() == 1);
  BOOST_TEST(ran == 1);
}

BOOST_AUTO_TEST_CASE(work_that_has_not_started_is_cancelled_at_once_and_never_runs) {
  std::optional<Node> node(std::in_place);
  std::vector<std::function<void()>> queue;
  const Executor queues = [&](std::function<void()> work) { queue.push_back(std::move(work)); };
  int ran = 0;
  auto cancelled = offload(*node, queues, [&] { ++ran; });
  auto orphaned = offload(*node, queues, [&] { ++ran; });
  cancelled.cancel();
  BOOST_TEST(failed(cancelled.wait(), ErrorCode::Cancelled));
  node.reset();
  BOOST_TEST(failed(orphaned.wait(), ErrorCode::Cancelled, "destroyed"));
  BOOST_TEST(succeeded(onThreads(2, [&](size_t i) { queue.at(i)(); })));
  BOOST_TEST(ran == 0);
}

BOOST_AUTO_TEST_CASE(cancelling_waits_for_work_that_has_started_without_blocking_the_node) {
  Event started, release;
  Pool pool;
  Node node;
  auto pending = offload(node, pool.executor(), [&] {
    started.set();
    release.wait();
  });
  started.wait();
  pending.cancel();
  node.sleep(1ms).wait().value();
  BOOST_TEST(!pending.ready());
  release.set();
  BOOST_TEST(failed(pending.wait(), ErrorCode::Cancelled));
}

BOOST_AUTO_TEST_CASE(a_resolver_that_blocks_past_its_time_does_not_block_the_node) {
  Event release;
  Pool pool;
  Options options;
  options.connectTimeout = 20ms;
  Node node(options);
  const auto resolver = [&] {
    return offload(node, pool.executor(), [&] { return release.wait(), std::vector<std::string>(); });
  };
  const auto shard = node.balance<Shard>("shard", Members::from(resolver));
  BOOST_TEST(failed(shard.whereRequest().send().wait(), ErrorCode::Disconnected, "connectTimeout"));
  release.set();
}

BOOST_AUTO_TEST_CASE(dropping_the_result_waits_for_work_that_has_started) {
  Slow slow;
  Pool pool;
  Node node;
  auto pending = offload(node, pool.executor(), slow.work());
  slow.started.wait();
  pending = {};
  BOOST_TEST(slow.ended);
}

BOOST_AUTO_TEST_CASE(a_handler_resumes_after_its_work_when_the_node_is_destroyed_meanwhile) {
  Slow slow;
  Pool pool;
  Status outcome, afterwards;
  bool endedFirst = false;
  const auto script = [&](Member member, LoadCall) -> Task<> {
    auto pending = offload(member.node(), pool.executor(), slow.work(member.node().poster()));
    outcome = co_await pending;
    endedFirst = slow.ended;
    auto late = offload(member.node(), pool.executor(), [] {});
    afterwards = co_await late;
  };
  Shards shards(1, script);
  Node client;
  auto call = client.connect<Shard>(shards.name()).scriptRequest().send();
  call.delivered().wait().value();
  slow.started.wait();
  shards.group.stop();
  BOOST_TEST(endedFirst);
  BOOST_TEST(!outcome);
  BOOST_TEST(failed(afterwards, ErrorCode::Cancelled));
}

BOOST_AUTO_TEST_CASE(cancellation_may_race_with_the_start_and_the_end) {
  Pool pool;
  Node node;
  for (int i = 0; i < 100; ++i) {
    auto ran = std::make_unique<int>(0);
    auto pending = offload(node, pool.executor(), [&] { return ++*ran; });
    if (i % 3 == 0) node.progress();
    pending.cancel();
    if (i % 2 == 0) continue;
    const Result<int> result = pending.wait();
    BOOST_TEST((result ? *ran == 1 : result.error().code() == ErrorCode::Cancelled));
  }
}

BOOST_AUTO_TEST_CASE(a_thread_pool_bounds_its_threads_and_its_queue) {
  Node node;
  Event release;
  std::atomic<int> started = 0;
  ThreadPool pool(2, 3);
  std::vector<Pending<std::thread::id>> works(6);
  for (auto& work : works) {
    work = offload(node, pool, [&] {
      ++started;
      release.wait();
      return std::this_thread::get_id();
    });
  }
  BOOST_TEST(failed(works[5].wait(), ErrorCode::Overloaded, "3 waiting"));
  while (started < 2) std::this_thread::yield();
  works[4].cancel();
  BOOST_TEST(failed(works[4].wait(), ErrorCode::Cancelled));
  release.set();
  std::set<std::thread::id> threads;
  for (size_t i = 0; i < 4; ++i) threads.insert(works[i].wait().value());
  BOOST_TEST((threads.size() == 2 && !threads.contains(std::this_thread::get_id()) && started == 4));
}

BOOST_AUTO_TEST_CASE(a_thread_pool_that_goes_finishes_what_has_started_and_ends_the_rest) {
  Node node;
  Slow slow;
  auto pool = std::make_unique<ThreadPool>(1);
  auto running = offload(node, *pool, slow.work()), queued = offload(node, *pool, [] {});
  slow.started.wait();
  pool.reset();
  BOOST_TEST((slow.ended && succeeded(running.wait())));
  const Status late = queued.wait();
  BOOST_TEST((late || failed(late, ErrorCode::Failed, "dropped")));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
