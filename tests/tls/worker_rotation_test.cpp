// The messaging API, while credentials are replaced or withdrawn.
#include <conformance/worker_rig.h>

#include "rotation.h"

namespace errand::test {
namespace {

struct RotatingWorkers : WorkerRig {
  void startWith(const Rotation& rotation) {
    receiverOptions.tls = rotation.listener[0];
    senderOptions.tls = rotation.dialler[0];
    start();
  }

  std::array<uint64_t, 2> words = {};
};

}  // namespace

BOOST_AUTO_TEST_SUITE(only_tls)
BOOST_FIXTURE_TEST_SUITE(worker_rotation, RotatingWorkers)

BOOST_AUTO_TEST_CASE(endpoints_lose_no_message_and_no_update) {
  for (const Rotation& rotation : bothRotations()) {
    for (const int turns : {0, 1, 4, 9}) {
      startWith(rotation);
      const std::string before = in.identity().fingerprint;
      words = {};
      ExposedMemory region =
          receiver->expose(std::as_writable_bytes(std::span(words)), {.atomics = true}).value();
      std::list<ByteList> payloads;
      std::vector<Future<>> sends;
      const auto load = [&] {
        for (const size_t sizeBytes : kSizes) {
          const uint64_t tag = payloads.size();
          fillPattern(payloads.emplace_back(sizeBytes), tag);
          for (const Endpoint& from : {out, in}) sends.push_back(from.sendTag(tag, Bytes(payloads.back())));
          sends.push_back(out.atomic(region.key(), 0, {Atomic::Add, 1}));
        }
      };
      load();
      rotate(rotation, *receiver, *sender, turns % 2 == 0, [&] {
        load();
        for (int i = 0; i < turns; ++i) sender->progress(), receiver->progress();
      });
      uint64_t tag = 0;
      for (const ByteList& sent : payloads) {
        for (Worker* worker : {receiver, sender}) {
          ByteList got(sent.size());
          BOOST_TEST_REQUIRE(finish(worker->receiveTag({.mask = 0}, MutableBytes(got)))->tag == tag);
          BOOST_TEST((got == sent));
        }
        ++tag;
      }
      for (Future<>& send : sends) BOOST_TEST(succeeded(finish(send)));
      BOOST_TEST(words[0] == payloads.size());
      BOOST_TEST(in.identity().fingerprint != before);
      BOOST_TEST((sender->options().tls == rotation.dialler[3]));
      BOOST_TEST(succeeded(finish(region.revoke())));
      BOOST_TEST(succeeded(finish(out.close())));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_withdrawn_endpoint_takes_nothing_new) {
  const Rotation rotation = keyRotation();
  startWith(rotation);
  int handled = 0;
  for (Worker* worker : {sender, receiver}) {
    worker->onMessage(1, [&](const auto&) { ++handled; });
    worker->onMessage(ReceiverName{"test", 1}, [&](const auto&) { ++handled; });
  }
  ExposedMemory region =
      receiver->expose(std::as_writable_bytes(std::span(words)), {.atomics = true}).value();
  receiver->setCredentials(rotation.listener[3]).value();
  // The first round leaves before the sender knows, and the second after.
  for (int round = 0; round < 2; ++round) {
    std::vector<Future<>> sends;
    sends.push_back(out.atomic(region.key(), 0, {Atomic::Add, 1}));
    for (const Endpoint& from : {out, in}) {
      sends.push_back(from.send(1, {}, {}, {.sync = true}));
      sends.push_back(from.send(ReceiverName{"test", 1}, {}, {}, {.sync = true}));
      sends.push_back(from.push({}, {}, {.sync = true}));
      sends.push_back(from.sendTag(1, {}, {.sync = true}));
    }
    sender->progress();
    for (Future<>& send : sends)
      BOOST_TEST(failed(finish(send), ErrorCode::PermissionDenied, Delivery::NotDelivered, "withdrawn"));
  }
  BOOST_TEST(handled == 0);
  BOOST_TEST(receiver->counters().shortMessages == 0U, "a message went to the withdrawn peer");
  BOOST_TEST(words[0] == 0U);
  BOOST_TEST(!receiver->probeTag({.mask = 0}));
  BOOST_TEST(succeeded(finish(region.revoke())));
}

BOOST_AUTO_TEST_CASE(an_endpoint_that_closes_during_a_rotation_delivers_first) {
  const Rotation rotation = keyRotation();
  for (int turns = 0; turns < 12; ++turns) {
    startWith(rotation);
    int handled = 0;
    receiver->onMessage(1, [&](const auto&) { ++handled; });
    Future<> early = out.send(1, {}, {});
    rotate(rotation, *receiver, *sender, true, [] {});
    Future<> late = out.send(1, {}, {});
    for (int i = 0; i < turns; ++i) sender->progress(), receiver->progress();
    BOOST_TEST(succeeded(finish(out.close())));
    BOOST_TEST(handled == 2);
    receiver->onMessage(1, nullptr);
  }
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
