// The tasks that run beside actors, and the results that they await.
#include "rig.h"

namespace errand::test {
namespace {

Task<Status> nap(Duration duration) { co_return co_await sleep(duration); }

Task<uint64_t> one() { co_return 1; }

}  // namespace

BOOST_FIXTURE_TEST_SUITE(tasks, Pair)

BOOST_AUTO_TEST_CASE(when_all_gives_every_result_in_order) {
  auto calls = sendMany([&] { return probe.holdAsideRequest(); }, 2);
  calls.push_back(probe.scriptRequest().timeout(0ms).send());
  calls.push_back(noted(probe.echoRequest(), 3).send());
  auto all = whenAll(std::move(calls));
  until([&] { return actor->started.size() == 3; });
  BOOST_TEST(!all.ready());
  actor->releaseAll();
  const auto results = finish(all).value();
  for (const uint64_t tag : {0, 1, 3}) BOOST_TEST(isNote(results.at(tag).value(), tag));
  BOOST_TEST(failed(results.at(2), ErrorCode::DeadlineExceeded));
  BOOST_TEST(whenAll(std::vector<PendingNote>()).wait().value().empty());

  const auto [slept, reply] =
      finish(whenAll(client->sleep(1ms), noted(probe.echoRequest(), 9).send())).value();
  BOOST_TEST((slept && isNote(*reply, 9)));
}

BOOST_AUTO_TEST_CASE(cancelling_or_dropping_when_all_cancels_each_part) {
  auto all = whenAll(sendMany([&] { return probe.holdAsideRequest(); }, 3));
  until([&] { return actor->holding() == 3; });
  all.cancel();
  for (const auto& result : finish(all).value()) BOOST_TEST(failed(result, ErrorCode::Cancelled));
  until([&] { return actor->interruptions.size() == 3; });

  all = whenAll(sendMany([&] { return probe.holdAsideRequest(); }, 3));
  until([&] { return actor->holding() == 3; });
  all = {};
  until([&] { return actor->interruptions.size() == 6; });
}

BOOST_AUTO_TEST_CASE(sleep_never_ends_early) {
  for (const Duration duration : {Duration(0), Duration(100us), Duration(3ms), Duration(25ms)}) {
    const TimePoint began = now();
    BOOST_TEST(succeeded(finish(client->start(nap(duration))).value()));
    BOOST_TEST((now() - began >= duration));
    BOOST_TEST(succeeded(client->sleep(duration).wait()));
    BOOST_TEST((now() - began >= 2 * duration));
  }
}

BOOST_AUTO_TEST_CASE(a_started_task_that_is_cancelled_runs_on_to_its_end) {
  bool began = false;
  const auto body = [&]() -> Task<Status> {
    began = true;
    co_return co_await nap(kForever);
  };
  Pending<Status> task = client->start(body());
  BOOST_TEST(!began);
  until([&] { return began; });
  task.cancel();
  BOOST_TEST(failed(finish(task).value(), ErrorCode::Cancelled));

  began = false;
  task = client->start(body());
  task.cancel();
  BOOST_TEST(failed(finish(task), ErrorCode::Cancelled));
  BOOST_TEST(!began);
}

BOOST_AUTO_TEST_CASE(an_exception_passes_up_through_tasks_and_becomes_an_error) {
  const auto inner = []() -> Task<> {
    (void)co_await sleep(0ms);
    throw Exception(ErrorCode::NotFound, "deep down");
  };
  const auto outer = [&]() -> Task<> { co_await inner(); };
  BOOST_TEST(failed(finish(client->start(outer())), ErrorCode::NotFound, "deep down"));
}

BOOST_AUTO_TEST_CASE(a_task_or_a_promise_can_bring_what_a_call_does) {
  const auto fetch = [&]() -> Task<NoteReply> {
    co_return (co_await noted(probe.echoRequest(), 7, 64).send()).value();
  };
  BOOST_TEST(isNote(finish(client->start(fetch())).value(), 7, 64));

  Promise<ActorEnd> promise(*client);
  promise.fulfil(ActorEnd{ActorEnd::Kind::Crashed, "as promised"});
  BOOST_TEST((finish(promise.pending())->kind == ActorEnd::Kind::Crashed));
}

BOOST_AUTO_TEST_CASE(a_promise_ends_once) {
  Promise<int> kept(*client);
  Pending<int> pending = kept.pending();
  kept.fulfil(1);
  kept.fulfil(2);
  kept.fail(Error(ErrorCode::Failed, "too late"));
  BOOST_TEST(finish(pending).value() == 1);

  pending = Promise<int>(*client).pending();
  BOOST_TEST(failed(finish(pending), ErrorCode::Failed, "destroyed"));

  Promise<int> unwanted(*client);
  BOOST_TEST(unwanted.wanted());
  (void)unwanted.pending();
  BOOST_TEST(!unwanted.wanted());
}

BOOST_AUTO_TEST_CASE(a_million_ready_awaits_need_no_stack) {
  const uint64_t count = cappedCount(1'000'000);
  const auto body = [&]() -> Task<uint64_t> {
    uint64_t sum = 0;
    while (sum < count) {
      sum += co_await one();
      if (sum % 8 != 0) continue;
      Promise<uint64_t> promise(*client);
      promise.fulfil(0);
      sum += (co_await promise.pending()).value();
    }
    co_return sum;
  };
  BOOST_TEST(client->start(body()).wait().value() == count);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
