// Tasks that await in a condition and declare no variable, whose frames g++ 12.2 lays out wrongly.
// The build compiles this at each level of optimisation.
#define BOOST_TEST_MODULE task_frames
#include <boost/test/unit_test.hpp>

#include "decider.errand.h"

namespace errand::test {
namespace {

using namespace std::chrono_literals;

struct alignas(64) Wide {
  int number;
};

template <class T>
Task<T> later(T value) {
  if (co_await sleep(0ms)) co_return value;
  throw Exception(ErrorCode::Cancelled, "woken early");
}

Task<int> inIf() {
  if (co_await later(false)) co_return 1;
  if (co_await later(true)) co_return 2;
  co_return 3;
}

Task<int> inWhile(int count) {
  while (co_await later(count < 5)) ++count;
  co_return count;
}

Task<int> inDo(int count) {
  do {
    ++count;
  } while (co_await later(count < 6));
  co_return count;
}

Task<int> inFor(int count) {
  for (; co_await later(count < 7); ++count) {
  }
  co_return count;
}

Task<std::string> inSwitch(int64_t choice) {
  switch (co_await later(choice)) {
    case int64_t{1} << 40:
      co_return std::string(100, 'x');
    default:
      co_return "";
  }
}

Task<> untilCancelled(std::shared_ptr<int> naps) {
  while (co_await sleep(0ms)) ++*naps;
}

/// An awaiter of the user's own, which keeps the handle as one of no type.
struct Parked : std::suspend_always {
  std::coroutine_handle<>& place;
  void await_suspend(std::coroutine_handle<> coroutine) const { place = coroutine; }
  bool await_resume() const { return true; }
};

Task<int> parkedAt(std::coroutine_handle<>& place) {
  if (co_await Parked{{}, place}) co_return 8;
  co_return 0;
}

class SlowDecider final : public DeciderActor {
  Task<> decide(DecideCall call) override {
    if (co_await later(call.params().getQuestion())) call.results().setAnswer(42);
  }
};

}  // namespace

BOOST_AUTO_TEST_CASE(every_kind_of_condition_can_await) {
  Node node;
  BOOST_TEST(node.start(inIf()).wait().value() == 2);
  BOOST_TEST(node.start(inWhile(0)).wait().value() == 5);
  BOOST_TEST(node.start(inDo(0)).wait().value() == 6);
  BOOST_TEST(node.start(inFor(0)).wait().value() == 7);
  BOOST_TEST(node.start(inSwitch(int64_t{1} << 40)).wait().value() == std::string(100, 'x'));
}

BOOST_AUTO_TEST_CASE(a_handler_can_await_in_a_condition) {
  Node node;
  const auto decider = node.spawn<SlowDecider>();
  auto request = decider.ref().decideRequest();
  request.setQuestion(true);
  BOOST_TEST(request.send().wait().value().getAnswer() == 42U);
}

BOOST_AUTO_TEST_CASE(the_value_may_have_any_alignment) {
  Node node;
  const auto longDouble = []() -> Task<int> { co_return static_cast<int>(co_await later(3.0L)); };
  BOOST_TEST(node.start(longDouble()).wait().value() == 3);
  const auto wide = []() -> Task<int> { co_return (co_await later(Wide{4})).number; };
  BOOST_TEST(node.start(wide()).wait().value() == 4);
}

BOOST_AUTO_TEST_CASE(such_a_task_is_cancelled_and_destroyed_as_any_other) {
  Node node;
  const auto naps = std::make_shared<int>(0);
  (void)untilCancelled(naps);
  BOOST_TEST(naps.use_count() == 1);

  Pending<> task = node.start(untilCancelled(naps));
  while (*naps < 3) node.progress();
  task.cancel();
  BOOST_TEST(task.wait().ok());
  BOOST_TEST(naps.use_count() == 1);
}

BOOST_AUTO_TEST_CASE(any_awaiter_gets_a_handle_that_works) {
  Node node;
  std::coroutine_handle<> place;
  Pending<int> task = node.start(parkedAt(place));
  while (!place) node.progress();
  BOOST_TEST(!place.done());
  place.resume();
  BOOST_TEST(task.wait().value() == 8);
}

}  // namespace errand::test
