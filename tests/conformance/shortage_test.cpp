// The heap refuses a large block in the middle of a message.
#include "spy.h"
#include "worker_rig.h"

namespace errand::test {

BOOST_AUTO_TEST_SUITE(limits)

BOOST_FIXTURE_TEST_CASE(a_message_that_cannot_be_kept_is_never_taken_as_delivered, WorkerPair) {
  const ByteList data = pattern(100 * kKiB, 1);
  Future<> sent = out.sendTag(1, data, {.protocol = Protocol::Eager, .sync = true});
  // Only the receiver's turns are short of memory.
  pause(*receiver);
  until([&] {
    Spy spy;
    spy.refusedBytes = 80 * kKiB;
    receiver->progress();
    return !in.status();
  });
  resume(*receiver);
  const Status status = finish(sent);
  BOOST_TEST((!status && status.error().delivery() != Delivery::Delivered));
  BOOST_TEST(failed(in.status(), ErrorCode::Overloaded, "out of memory"));
}

BOOST_FIXTURE_TEST_CASE(a_call_that_cannot_be_laid_out_is_not_delivered, Pair) {
  const std::vector<std::byte> data = pattern(3 * kKiB, 1);
  NoteRequest request = probe.mirrorRequest();
  request.setBulk(request.attach(data));
  Spy spy;
  spy.refusedBytes = data.size();
  BOOST_TEST(failed(finish(request.send()), ErrorCode::Overloaded, Delivery::NotDelivered, "out of memory"));
  untilEchoes(probe);
}

BOOST_FIXTURE_TEST_CASE(a_call_whose_reply_cannot_be_kept_is_told, Pair) {
  actor->onScript = [this](NoteCall call) -> Task<> {
    call.results().initData(3 * kKiB);
    pause(*client);
    return {};
  };
  PendingNote call = probe.scriptRequest().timeout(kForever).send();
  until([&] { return !actor->started.empty(); });
  Spy spy;
  spy.refusedBytes = 3 * kKiB;
  resume(*client);
  BOOST_TEST(failed(finish(call), ErrorCode::Overloaded, "out of memory"));
  untilEchoes(probe);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
