// The tensor_store example.
#include <algorithm>

#include "program.h"
#include "tensor.errand.h"

namespace errand::test {
namespace {

constexpr size_t kSlotBytes = 32 << 20;

/// Over TCP a tensor moves only while this side runs, a window at a time.
struct TwoSlots {
  auto push(const char* name, Bytes data, uint64_t elements) {
    auto request = store.pushRequest();
    request.setName(name);
    request.setShape({elements});
    request.setData(request.attach(data));
    return request.send();
  }
  auto push(const char* name, Bytes data) { return push(name, data, data.size() / sizeof(float)); }
  auto pull(const char* name) {
    auto request = store.pullRequest();
    request.setName(name);
    return request.send();
  }
  uint64_t freeSlots() { return store.statusRequest().send().wait()->getFreeSlots(); }

  Program server{{"tensor_server", "127.0.0.1:0", "32MiB", "64MiB"}};
  std::string address = server.address();
  Node node{overTcp()};
  Ref<tensor::Store> store = node.connect<tensor::Store>(address + "/tensors");
  std::vector<std::byte> ones = std::vector(kSlotBytes, std::byte{1});
};

template <class T>
bool failsAs(Pending<T> pending, ErrorCode code) {
  const Result<T> result = pending.wait();
  return !result && result.error().code() == code;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(tensor_store)

BOOST_FIXTURE_TEST_CASE(a_worker_gets_its_tensor_back_over_each_transport, TwoSlots) {
  for (const std::string transport : {"shm", "tcp"}) {
    const Outcome outcome = run({"tensor_worker", address, "32MiB"}, {"ERRAND_TRANSPORTS=" + transport});
    BOOST_TEST(outcome.is(0, "32.0 MiB over " + transport + ".*\npush .*\npull .*intact"));
  }
  BOOST_TEST(run({"tensor_worker", address, "0"}).is(0, "intact"));
}

BOOST_FIXTURE_TEST_CASE(control_calls_overtake_a_push_and_a_pull, TwoSlots) {
  auto pushing = push("t", ones);
  BOOST_TEST(freeSlots() == 1U);
  BOOST_TEST(!pushing.ready());
  pushing.wait().value();

  const auto reply = pull("t").wait().value();
  std::vector<std::byte> landed(kSlotBytes);
  auto pulling = reply.bulk(reply.getData()).readInto(landed);
  BOOST_TEST(freeSlots() == 1U);
  BOOST_TEST(!pulling.ready());
  pulling.wait().value();
  BOOST_TEST((landed == ones));
}

BOOST_FIXTURE_TEST_CASE(a_slot_is_not_reused_under_a_pull, TwoSlots) {
  push("t", ones).wait().value();
  const auto reply = pull("t").wait().value();
  std::vector<std::byte> other(kSlotBytes, std::byte{2});
  push("t", other).wait().value();
  BOOST_TEST(failsAs(push("u", other), ErrorCode::Overloaded));
  reply.bulk(reply.getData()).readInto(other).wait().value();
  BOOST_TEST((other == ones));
}

BOOST_FIXTURE_TEST_CASE(a_push_that_fails_leaves_the_old_version, TwoSlots) {
  const uint64_t version = push("t", ones).wait()->getVersion();
  BOOST_TEST(failsAs(push("t", ones, 3), ErrorCode::InvalidArgument));
  BOOST_TEST(failsAs(push("t", {}, 1ULL << 62), ErrorCode::InvalidArgument));
  BOOST_TEST(run({"tensor_worker", address, "33MiB", "t"}).is(1, "33.0 MiB exceeds a slot of 32.0 MiB"));
  auto cancelled = push("t", ones);
  cancelled.delivered().wait().value();
  cancelled.cancel();
  BOOST_TEST((cancelled.wait().error().code() == ErrorCode::Cancelled));
  BOOST_TEST(pull("t").wait()->getVersion() == version);

  auto remove = store.removeRequest();
  remove.setName("t");
  remove.send().wait().value();
  BOOST_TEST(failsAs(pull("t"), ErrorCode::NotFound));
}

BOOST_AUTO_TEST_CASE(bad_arguments_are_explained) {
  BOOST_TEST(run({"tensor_server", "127.0.0.1:0", "huge"}).is(1, "expected a size"));
  BOOST_TEST(run({"tensor_server", "127.0.0.1:0", "2k", "1k"}).is(1, "must hold a slot"));
  BOOST_TEST(run({"tensor_worker", "unix:" BIN_DIR "/no-such-socket", "5"}).is(1, "multiple of 4"));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE(tensor_store_gibibyte)

BOOST_AUTO_TEST_CASE(control_calls_go_on_throughout) {
  Program server({"tensor_server", "127.0.0.1:0", "1GiB", "2GiB"});
  for (const std::string transport : {"shm", "tcp"}) {
    const Outcome outcome =
        run({"tensor_worker", server.address(), "1GiB"}, {"ERRAND_TRANSPORTS=" + transport});
    // At least ten of them during each transfer.
    BOOST_TEST(outcome.is(
        0, "over " + transport + ".*\npush +[0-9.]+ +[0-9]{2,} .*\npull +[0-9.]+ +[0-9]{2,} .*intact"));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
