#include "rig.h"

namespace errand::test {
namespace {

using Client = BlockingClient<Shard>;

PendingCall<Shard::WhereResults> sendWhere(const Ref<Shard>& shard) { return shard.whereRequest().send(); }
PendingCall<Load> sendScript(const Ref<Shard>& shard) { return shard.scriptRequest().send(); }

Task<> hang(Member member, LoadCall) { (co_await member.node().sleep(kForever)).value(); }

Task<uint64_t> askSibling(Ref<Shard> shard) {
  auto request = shard.siblingRequest();
  request.setIndex(1);
  const auto first = co_await request.send();
  const Ref<Shard> sibling = first->getShard();
  const auto second = co_await sibling.whereRequest().send();
  co_return second->getIndex();
}

BOOST_AUTO_TEST_SUITE(blocking_client)

BOOST_AUTO_TEST_CASE(many_threads_share_one_connection_and_replies_outlive_it) {
  constexpr size_t kThreads = 8, kCalls = 40;
  const auto sizeOf = [](size_t call) -> size_t { return call % 10 == 0 ? 300'000 : call * 8; };
  Shards shards(1);
  std::vector<std::vector<DetachedReply<Load>>> replies(kThreads);
  {
    const Client client(shards.name());
    BOOST_REQUIRE(succeeded(onThreads(kThreads, [&](size_t thread) {
      for (size_t i = 0; i < kCalls; ++i) {
        const auto bytes = pattern(sizeOf(i), thread + i);
        const auto reply = client.call([&](const Ref<Shard>& shard) {
          auto request = shard.mirrorRequest();
          request.setNumber(thread * kCalls + i);
          request.setData({reinterpret_cast<const kj::byte*>(bytes.data()), bytes.size()});
          request.setBulk(request.attach(Bytes(bytes)));
          return request.send();
        });
        replies[thread].push_back(*reply);
      }
    })));
    BOOST_TEST(shards.on(0, [](Member member) { return member.node().gauges().connections; }) == 1);
  }
  for (size_t n = 0; n < kThreads * kCalls; ++n) {
    const size_t thread = n / kCalls, i = n % kCalls;
    const DetachedReply<Load>& reply = replies[thread][i];
    const auto data = reply.getData();
    BOOST_TEST(reply.getNumber() == n);
    BOOST_TEST(isPattern(std::as_bytes(std::span(data.begin(), data.size())), sizeOf(i), thread + i));
    BOOST_TEST(isPattern(reply.bulk(reply.getBulk()).bytes(), sizeOf(i), thread + i));
  }
}

BOOST_AUTO_TEST_CASE(a_bulk_field_lands_where_the_caller_says) {
  const Shards shards(1);
  const auto source = pattern(200'000, 1);
  std::vector<std::byte> destination(source.size());
  const auto reply = Client(shards.name()).call([&](const Ref<Shard>& shard) {
    auto request = shard.mirrorRequest();
    request.setBulk(request.attach(Bytes(source)));
    return request.receiveInto(&Load::Reader::getBulk, destination).send();
  });
  BOOST_TEST(reply->bulkSize(reply->getBulk()) == source.size());
  BOOST_TEST(isPattern(destination, source.size(), 1));
}

BOOST_AUTO_TEST_CASE(a_deadline_ends_one_threads_call_while_another_goes_on) {
  const Shards shards(1, hang);
  const Client client(shards.name());
  auto late = std::async([&] {
    return client.call([](const Ref<Shard>& shard) { return shard.scriptRequest().timeout(50ms).send(); });
  });
  do {
    BOOST_REQUIRE(succeeded(client.call(sendWhere)));
  } while (late.wait_for(0s) != std::future_status::ready);
  BOOST_TEST(failed(late.get(), ErrorCode::DeadlineExceeded));
}

BOOST_AUTO_TEST_CASE(errors_keep_their_code_and_delivery) {
  Shards shards(1, [](Member, LoadCall call) {
    call.fail(ErrorCode::NotFound, "no such key");
    return Task<>();
  });
  const Client client(shards.name());
  BOOST_TEST(failed(client.call(sendScript), ErrorCode::NotFound, Delivery::Delivered, "no such key"));
  const auto throws = [](const Ref<Shard>&) -> Pending<void> { throw std::runtime_error("oops"); };
  BOOST_TEST(failed(client.call(throws), ErrorCode::Failed, "oops"));
  shards.group.stop();
  BOOST_TEST(failed(Client(shards.name()).call(sendWhere), ErrorCode::Disconnected, Delivery::NotDelivered));
  BOOST_TEST(failed(thrownBy([] { Client("nonsense"); }), ErrorCode::InvalidArgument, "bad reference"));
}

BOOST_AUTO_TEST_CASE(references_are_for_tasks_and_do_not_leave_the_node) {
  const Shards shards(2);
  const Client client(shards.printed[0]);
  BOOST_TEST(client.call(askSibling).value() == 1);
  BOOST_TEST(failed(client.call([](const Ref<Shard>& shard) { return shard.siblingRequest().send(); }),
                    ErrorCode::InvalidArgument, Delivery::Delivered, "cannot leave"));
  BOOST_TEST(
      succeeded(client.call([](const Ref<Shard>& shard) { return shard.whereRequest().sendOneWay(); })));
}

BOOST_AUTO_TEST_CASE(a_call_from_inside_a_node_is_refused) {
  Shards shards(1);
  const Client client(shards.name(), shards.group.poster(0));
  BOOST_TEST(succeeded(client.call(sendWhere)));
  BOOST_TEST(failed(shards.on(0, [&](Member) { return client.call(sendWhere); }), ErrorCode::Deadlock));
}

BOOST_AUTO_TEST_CASE(callers_are_released_when_the_hosts_node_is_destroyed) {
  std::atomic<int> waiting = 0;
  Event allWaiting;
  const Shards shards(1, [&](Member member, LoadCall call) {
    if (++waiting == 4) allWaiting.set();
    return hang(member, call);
  });
  NodeGroup host(1, "", [](Member) {});
  const Client client(shards.name(), host.poster(0));
  auto callers = std::async(onThreads, 4, [&](size_t) {
    require(client.call(sendScript).error().code() == ErrorCode::Cancelled, "a cancelled call");
  });
  allWaiting.wait();
  host.stop();
  BOOST_TEST(succeeded(callers.get()));
  BOOST_TEST(failed(client.call(sendWhere), ErrorCode::Disconnected, Delivery::NotDelivered));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
