// Tasks nest as deep as the user's data. None of this may use stack for each level, even without
// optimisation.
#include "rig.h"

namespace errand::test {
namespace {

/// Starts `depth` tasks, each of which starts and awaits the next. The last one runs `last`.
struct TaskChain {
  Task<Status> link(size_t left) {
    if (left == 0) co_return co_await last();
    Pending<Status> next = node.start(link(left - 1));
    Status outcome;
    if (throughWhenAll) {
      auto all = whenAll(std::move(next));
      const auto results = co_await all;
      outcome = std::get<0>(*results).value();
    } else {
      const Result<Status> result = co_await next;
      outcome = result.value();
    }
    ++ended;
    co_return outcome;
  }
  Task<Status> sleepForever() {
    reachedEnd = true;
    co_return co_await sleep(kForever);
  }

  Node& node;
  bool throughWhenAll = false;
  const size_t depth = cappedCount(100'000);
  std::function<Task<Status>()> last = [this] { return sleepForever(); };
  bool reachedEnd = false;
  size_t ended = 0;
};

Task<size_t> nest(size_t left, const std::function<Task<>()>& innermost) {
  if (left > 0) co_return co_await nest(left - 1, innermost) + 1;
  co_await innermost();
  co_return 0;
}

Task<> wrap(Task<> inner, std::shared_ptr<int> counter) {
  co_await std::move(inner);
  ++*counter;
}

/// A coroutine of another library, which starts at once and can be destroyed while it is suspended.
struct ForeignCoroutine {
  struct promise_type {
    ForeignCoroutine get_return_object() {
      return {std::coroutine_handle<promise_type>::from_promise(*this)};
    }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
  std::coroutine_handle<> handle;
};

ForeignCoroutine awaitFromForeign(Task<> task) { co_await std::move(task); }

struct NoteDestruction {
  NoteDestruction(std::vector<size_t>& into, size_t noted) : order(into), level(noted) {}
  ~NoteDestruction() { order.push_back(level); }
  std::vector<size_t>& order;
  size_t level;
};

Task<> nestAndStall(size_t left, std::vector<size_t>& order, Pending<>& stall) {
  const NoteDestruction note(order, left);
  if (left == 0) {
    (void)co_await stall;
  } else {
    co_await nestAndStall(left - 1, order, stall);
  }
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(depth, Pair)

BOOST_AUTO_TEST_CASE(a_chain_of_a_hundred_thousand_tasks_is_cancelled) {
  for (const bool throughWhenAll : {false, true}) {
    TaskChain chain{*client, throughWhenAll};
    Pending<Status> first = client->start(chain.link(chain.depth));
    until([&] { return chain.reachedEnd; });
    first.cancel();
    BOOST_TEST(failed(finish(first).value(), ErrorCode::Cancelled));
    BOOST_TEST(chain.ended == chain.depth);
  }
}

BOOST_AUTO_TEST_CASE(a_deadlock_is_seen_through_a_long_chain) {
  TaskChain chain{*server};
  chain.last = [&]() -> Task<Status> {
    const auto reply = co_await actor.ref().echoRequest().send();
    co_return reply.status();
  };
  actor->onScript = [&](NoteCall) -> Task<> {
    const Status outcome = co_await chain.link(chain.depth);
    outcome.value();
  };
  BOOST_TEST(failed(finish(probe.scriptRequest().timeout(patience()).send()), ErrorCode::Deadlock));
}

BOOST_AUTO_TEST_CASE(a_long_chain_that_outlives_its_handler_inherits_nothing_more) {
  TaskChain chain{*server};
  Promise<> reachedEnd(*server), handlerEnded(*server);
  Pending<> reached = reachedEnd.pending(), ended = handlerEnded.pending();
  chain.last = [&]() -> Task<Status> {
    reachedEnd.fulfil();
    (void)co_await ended;
    const auto reply = co_await actor.ref().scriptRequest().timeout(kForever).send();
    co_return reply.status();
  };
  Pending<Status> first;
  TimePoint lastDeadline;
  actor->onScript = [&](NoteCall call) -> Task<> {
    lastDeadline = call.deadline();
    if (first.valid()) co_return;
    first = server->start(chain.link(chain.depth));
    (void)co_await reached;
  };
  BOOST_TEST(succeeded(finish(probe.scriptRequest().timeout(patience()).send())));
  handlerEnded.fulfil();
  until([&] { return first.ready(); });
  BOOST_TEST(succeeded(first.wait().value()));
  BOOST_TEST((lastDeadline == TimePoint::max()));
}

BOOST_AUTO_TEST_CASE(a_task_that_awaits_its_ancestor_still_ends_with_the_node) {
  Node& node = addNode();
  Pending<> outer;
  int suspended = 0, ended = 0;
  const auto inner = [&]() -> Task<> {
    ++suspended;
    (void)co_await outer;
    ++ended;
  };
  const auto body = [&]() -> Task<> {
    const Pending<> child = node.start(inner());
    (void)co_await sleep(kForever);
    ++ended;
  };
  outer = node.start(body());
  until([&] { return suspended == 1; });
  destroy(node);
  BOOST_TEST(ended == 2);
}

BOOST_AUTO_TEST_CASE(two_hundred_thousand_awaits_nest) {
  const size_t depth = cappedCount(200'000);
  const std::function<Task<>()> returns = [] { return Task<>(); };
  const std::function<Task<>()> sleeps = []() -> Task<> { (void)co_await sleep(0ms); };
  const std::function<Task<>()> throws = []() -> Task<> {
    (void)co_await sleep(0ms);
    throw Exception(ErrorCode::NotFound, "deep down");
  };
  BOOST_TEST(finish(client->start(nest(depth, returns))).value() == depth);
  BOOST_TEST(finish(client->start(nest(depth, sleeps))).value() == depth);
  BOOST_TEST(failed(finish(client->start(nest(depth, throws))), ErrorCode::NotFound, "deep down"));
}

BOOST_AUTO_TEST_CASE(tasks_that_own_each_other_are_run_or_dropped) {
  const size_t depth = cappedCount(200'000);
  for (const bool runs : {false, true}) {
    const auto counter = std::make_shared<int>(0);
    Task<> task;
    for (size_t i = 0; i < depth; ++i) task = wrap(std::exchange(task, {}), counter);
    if (runs) BOOST_TEST(succeeded(finish(client->start(std::exchange(task, {})))));
    task = {};
    BOOST_TEST(counter.use_count() == 1);
    BOOST_TEST(static_cast<size_t>(*counter) == (runs ? depth : 0));
  }
}

BOOST_AUTO_TEST_CASE(suspended_tasks_end_or_are_destroyed_innermost_first) {
  const size_t depth = cappedCount(200'000);
  for (const bool ends : {false, true}) {
    std::vector<size_t> order;
    Promise<> promise(*client);
    Pending<> stall = promise.pending();
    const ForeignCoroutine foreign = awaitFromForeign(nestAndStall(depth, order, stall));
    if (ends) {
      promise.fulfil();
      until([&] { return foreign.handle.done(); });
    }
    foreign.handle.destroy();
    BOOST_TEST((order.size() == depth + 1 && std::ranges::is_sorted(order)));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
