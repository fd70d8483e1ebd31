// The bulk fields of a reply, after their call has ended.
#include "pieces.h"

namespace errand::test {
namespace {

struct Unfetched : Rig {
  NoteReply reply(Duration timeout = kForever) {
    actor->answerWithBulk(data);
    NoteReply answer = finish(probe.scriptRequest().timeout(timeout).send()).value();
    actor->onScript = nullptr;
    return answer;
  }
  bool serverHoldsIt() const { return data.use_count() > 1; }

  // Too finely cut to be read remotely, so a fetch needs the server's help on every transport.
  Pieces into{2 * kMiB, 1000};
  std::shared_ptr<std::vector<std::byte>> data =
      std::make_shared<std::vector<std::byte>>(pattern(2 * kMiB, 1));
};

BOOST_FIXTURE_TEST_SUITE(unfetched, Unfetched)

BOOST_AUTO_TEST_CASE(a_fetch_ends_at_its_calls_deadline) {
  start();
  const TimePoint began = now();
  const NoteReply answer = reply(scaled(300ms));
  pause(*server);
  BOOST_TEST(
      failed(finish(bulkOf(answer).readInto(into.list())), ErrorCode::DeadlineExceeded, "deadline passed"));
  BOOST_TEST((now() - began >= scaled(300ms)));
  resume(*server);
  until([&] { return !serverHoldsIt(); });
}

BOOST_AUTO_TEST_CASE(a_fetch_may_have_a_deadline_of_its_own) {
  start();
  const NoteReply first = reply(scaled(300ms)), second = reply(scaled(300ms)), third = reply();
  runFor(scaled(300ms));
  BOOST_TEST(failed(finish(bulkOf(first).read()), ErrorCode::DeadlineExceeded));
  BOOST_TEST(succeeded(finish(bulkOf(second).timeout(patience()).readInto(into.list()))));
  BOOST_TEST(into.hold(*data));
  pause(*server);
  BOOST_TEST(failed(finish(bulkOf(third).timeout(1ms).readInto(into.list())), ErrorCode::DeadlineExceeded));
  resume(*server);
}

BOOST_AUTO_TEST_CASE(a_reply_that_nobody_fetches_lets_go_of_the_servers_memory) {
  serverOptions.unfetchedTimeout = scaled(100ms);
  start();
  const NoteReply answer = reply();
  BOOST_TEST(serverHoldsIt());
  until([&] { return !serverHoldsIt() && client->gauges().openTransfers == 0; });
  BOOST_TEST(failed(finish(bulkOf(answer).read()), ErrorCode::DeadlineExceeded, "unfetchedTimeout"));
  BOOST_TEST(echoes(probe));
}

BOOST_AUTO_TEST_CASE(a_drain_waits_a_moment_for_a_fetch_and_does_not_fail_for_want_of_one) {
  start();
  const NoteReply wanted = reply(), unwanted = reply();
  Pending<void> draining = server->drain(scaled(2s));
  BOOST_TEST(succeeded(finish(bulkOf(wanted).read())));
  BOOST_TEST(succeeded(finish(draining)));
  BOOST_TEST(!serverHoldsIt());
  BOOST_TEST(failed(finish(bulkOf(unwanted).read()), ErrorCode::Disconnected, "left unfetched"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
