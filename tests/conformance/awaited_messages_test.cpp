// Messaging operations in tasks and in whenAll.
#include "worker_rig.h"

namespace errand::test {

BOOST_FIXTURE_TEST_SUITE(awaited_messages, WorkerPair)

BOOST_AUTO_TEST_CASE(a_task_awaits_results_that_come_at_once_or_later) {
  const auto echo = [&](size_t size) -> Task<uint64_t> {
    ByteList bytes(size);
    const Result<TagInfo> info = co_await receiver->receiveTag({.tag = 1, .from = in}, bytes);
    const Status sent = co_await info->from.sendTag(2, bytes);
    sent.value();
    co_return info->sizeBytes;
  };
  for (const size_t size : kSizes) {
    const ByteList data = pattern(size, 1);
    ByteList answer(size);
    Pending<uint64_t> echoed = receiver->start(echo(size));
    auto both = whenAll(out.sendTag(1, data), sender->receiveTag({.tag = 2}, answer));
    until([&] { return both.ready() && echoed.ready(); });
    const auto [sent, received] = both.wait().value();
    BOOST_TEST((sent && received->from == out && answer == data));
    BOOST_TEST(echoed.wait().value() == size);
  }
}

BOOST_AUTO_TEST_CASE(cancelling_a_task_cancels_the_operations_that_it_awaits) {
  const auto body = [&]() -> Task<std::vector<Result<TagInfo>>> {
    std::vector<Future<TagInfo>> receives;
    for (uint64_t tag = 0; tag < 3; ++tag) receives.push_back(receiver->receiveTag({.tag = tag}, {}));
    auto all = whenAll(std::move(receives));
    auto results = co_await all;
    results->push_back(co_await receiver->receiveTag({}, {}));
    co_return *std::move(results);
  };
  auto task = receiver->start(body());
  BOOST_TEST(succeeded(finish(out.sendTag(1, {}, {.sync = true}))));
  task.cancel();
  until([&] { return task.ready(); });
  const auto results = task.wait().value();
  BOOST_TEST(succeeded(results.at(1)));
  for (const size_t i : {0, 2, 3})
    BOOST_TEST(failed(results.at(i), ErrorCode::Cancelled, Delivery::NotDelivered));
}

BOOST_AUTO_TEST_CASE(an_operation_that_is_awaited_can_time_out_or_be_cancelled) {
  Future<Message> pulled;
  std::vector<Status> endings;
  const auto body = [&]() -> Task<> {
    const Result<TagInfo> late = co_await receiver->receiveTag({}, {}).timeout(1ms);
    endings.push_back(late.status());
    pulled = in.pull();
    const Result<Message> message = co_await pulled;
    endings.push_back(message.status());
  };
  const Pending<> task = receiver->start(body());
  until([&] { return pulled.valid(); });
  pulled.cancel();
  until([&] { return task.ready(); });
  BOOST_TEST(failed(endings.at(0), ErrorCode::DeadlineExceeded));
  BOOST_TEST(failed(endings.at(1), ErrorCode::Cancelled));
  BOOST_TEST(!pulled.valid());
}

BOOST_AUTO_TEST_CASE(a_workers_end_ends_its_tasks) {
  bool began = false;
  const auto body = [&]() -> Task<Status> {
    began = true;
    co_return co_await sleep(kForever);
  };
  Pending<Status> task = sender->start(body());
  until([&] { return began; });
  destroy(*sender);
  BOOST_TEST(failed(task.wait().value(), ErrorCode::Cancelled, "the worker was destroyed"));
}

BOOST_AUTO_TEST_CASE(a_filter_may_outlive_the_endpoint_that_it_names) {
  auto [secondOut, secondIn] = connect(*sender);
  const TagFilter filter{.from = secondOut};
  secondOut.abort();
  BOOST_TEST(failed(sender->receiveTag(filter, {}).result(), ErrorCode::Disconnected, "aborted"));
  secondOut = {};
  settle();
  BOOST_TEST(failed(sender->receiveTag(filter, {}).result(), ErrorCode::Disconnected, "has closed"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
