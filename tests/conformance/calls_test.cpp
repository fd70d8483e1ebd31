// The ways to make a call, and how it can end.
#include "rig.h"

namespace errand::test {
namespace {

using Tags = std::vector<uint64_t>;

Task<uint64_t> sumOfEchoes(Ref<Probe> probe, uint64_t count) {
  uint64_t sum = 0;
  for (uint64_t tag = 1; tag <= count; ++tag) {
    NoteRequest request = noted(probe.echoRequest(), tag);
    const Result<NoteReply> reply = co_await request.send();
    sum += reply->getTag();
  }
  co_return sum;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(calls, Pair)

BOOST_AUTO_TEST_CASE(a_coroutine_awaits_its_calls) {
  BOOST_TEST(finish(client->start(sumOfEchoes(probe, 10))).value() == 55U);
}

BOOST_AUTO_TEST_CASE(a_callback_runs_once_from_the_run_queue) {
  Tags answers;
  const auto record = [&](Result<NoteReply> reply) { answers.push_back(reply->getTag()); };
  noted(probe.echoRequest(), 1).send().then(record);
  PendingNote ended = noted(probe.echoRequest(), 2).send();
  until([&] { return ended.ready() && answers.size() == 1; });
  ended.then(record);
  BOOST_TEST(answers == Tags{1});
  BOOST_TEST(echoes(probe));
  BOOST_TEST(answers == (Tags{1, 2}));
}

BOOST_AUTO_TEST_CASE(wait_blocks_until_another_process_answers) {
  const Ref<Probe> remote = connect(*client, startChild().address);
  for (const size_t sizeBytes : {size_t{0}, size_t{64}, kMiB}) {
    BOOST_TEST(isNote(noted(remote.echoRequest(), 7, sizeBytes).send().wait().value(), 7, sizeBytes));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
