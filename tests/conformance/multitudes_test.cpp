// Very many references, names and calls that return references.
#include <ctime>

#include "things.h"

namespace errand::test {
namespace {

Duration threadCpuTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// How much more one item costs among sixteen times as many. That is 1 if the cost is linear, and tends to 16
/// if it is quadratic. `cost` gives the CPU time of so many items.
double growthOfCost(size_t few, const std::function<Duration(size_t)>& cost) {
  double least = 1e9;
  // Other work on the machine can only add to a measurement, so one that is low is enough.
  for (int tries = 0; tries < 3 && least >= 3; ++tries) {
    const auto small = static_cast<double>(cost(few).count());
    least = std::min(least, static_cast<double>(cost(16 * few).count()) / 16 / small);
  }
  BOOST_TEST_MESSAGE("the cost of an item grew " << least << " times");
  return least;
}

struct Multitude : ThingRig {
  /// Calls each twice, a few at a time, and gives how many calls failed or reached the wrong actor.
  size_t failuresOfCallingEach(const std::vector<Ref<Thing>>& things) {
    size_t failures = 0;
    for (size_t first = 0; first < 2 * things.size(); first += kAtATime) {
      std::vector<PendingCall<Things>> calls;
      for (size_t i = first; i < first + kAtATime; ++i)
        calls.push_back(things[i % things.size()].noteRequest().send());
      for (size_t i = 0; i < kAtATime; ++i) {
        const auto reply = finish(calls[i]);
        failures += reply && reply->getNumber() == (first + i) % things.size() ? 0 : 1;
      }
    }
    return failures;
  }

  static constexpr size_t kAtATime = 20;
  const size_t idleReferences = cappedCount(quickOrFull(500, 100'000));
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(multitudes, Multitude)

BOOST_AUTO_TEST_CASE(more_calls_than_max_open_replies_return_references_and_all_succeed) {
  const size_t count = cappedCount(quickOrFull(500, 8000));
  serverOptions.maxOpenReplies = quickOrFull(32, serverOptions.maxOpenReplies);
  startThings();
  std::vector<PendingCall<Things>> calls(count);
  for (size_t i = 0; i < count; ++i) calls[i] = numbered(thing.openRequest(), 1000 + i).send();
  auto replies = finish(whenAll(std::move(calls))).value();
  for (const auto& reply : replies) BOOST_TEST_REQUIRE(succeeded(reply));
  BOOST_TEST(numberOf(replies.front()->getThing()) == 1000U);
  BOOST_TEST(numberOf(replies.back()->getThing()) == 1000 + count - 1);
  BOOST_TEST(static_cast<size_t>(ledger->alive) == count + 1);
  replies.clear();
  until([&] { return ledger->alive == 1; });
}

BOOST_AUTO_TEST_CASE(idle_references_to_local_actors_cost_no_place) {
  serverOptions.maxActorsPerConnection = quickOrFull(64, serverOptions.maxActorsPerConnection);
  startThings();
  std::vector<Ref<Thing>> things(idleReferences);
  for (size_t i = 0; i < things.size(); ++i) things[i] = server->spawn<PlainThing>(ledger, i).ref();
  BOOST_TEST(failuresOfCallingEach(things) == 0U);
}

BOOST_AUTO_TEST_CASE(nor_do_those_to_the_actors_of_one_peer) {
  serverOptions.maxActorsPerConnection = quickOrFull(64, serverOptions.maxActorsPerConnection);
  startThings();
  // Half are named, and half are owned actors that only these references keep alive.
  ledger->script = [&](const ThingCall& call) {
    call.results().setThing(server->spawnOwned<PlainThing>(ledger, call.params().getNumber()).ref());
    return Task<>();
  };
  std::vector<Ref<Thing>> things(idleReferences);
  for (size_t i = 0; i < things.size(); ++i) {
    if (i % 2 == 0) {
      things[i] = finish(numbered(thing.scriptRequest(), i).send())->getThing();
    } else {
      server->publish(std::to_string(i), server->spawn<PlainThing>(ledger, i));
      things[i] = client->connect<Thing>(address + "/" + std::to_string(i));
    }
  }
  BOOST_TEST(failuresOfCallingEach(things) == 0U);
}

BOOST_AUTO_TEST_CASE(calls_on_one_promised_reference_cost_the_same_however_many_there_are) {
  serverOptions.windowCalls = 1 << 20;
  startThings();
  // A promise that leads back to the caller has its calls sent back.
  const Ref<Thing> own = client->spawn<PlainThing>(ledger, 2).ref();
  ledger->script = [](const ThingCall& call) {
    call.results().setThing(call.params().getThing());
    return Task<>();
  };
  for (const bool leadsBack : {false, true}) {
    const auto cost = [&](size_t count) {
      const Duration start = threadCpuTime();
      auto request = leadsBack ? thing.scriptRequest() : thing.openRequest();
      request.setThing(own);
      auto opening = request.send();
      const Ref<Thing> promised = opening.pipeline().getThing();
      std::vector<PendingCall<Things>> calls(count);
      for (auto& call : calls) call = promised.noteRequest().send();
      while (calls.size() > count / 2) calls.pop_back();
      for (auto& call : calls) BOOST_REQUIRE(finish(call).ok());
      untilAtRest();
      return threadCpuTime() - start;
    };
    BOOST_TEST(growthOfCost(cappedCount(16'000) / 16, cost) < 3);
  }
}

BOOST_AUTO_TEST_CASE(unpublishing_a_name_costs_the_same_however_many_there_are) {
  startThings();
  const auto cost = [&](size_t count) {
    const Duration start = threadCpuTime();
    for (size_t i = 0; i < count; ++i) server->publish(std::to_string(i), served);
    for (size_t i = count; i-- > 0;) server->unpublish(std::to_string(i));
    return threadCpuTime() - start;
  };
  BOOST_TEST(growthOfCost(cappedCount(16'000) / 16, cost) < 3);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
