#include <errand/transport/base/fd.h>

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "rig.h"

namespace errand::test {
namespace {

std::string unixAddress() { return "unix:@errand-group-test-" + std::to_string(getpid()); }

/// Each new client's connection is first dealt to another member than the one that it wants.
void checkIdentitiesFromOutside(const Options& options, std::string_view address) {
  const Shards shards(3, nullptr, options, address);
  for (const size_t index : {2, 0, 1, 1, 1, 1}) {
    Node client(options);
    const auto shard = client.connect<Shard>(shards.printed[index]);
    BOOST_TEST(whereIs(shard) == index);
    BOOST_TEST(shard.connection()->peer == shards.group.address());
    if (const char* transport = getenv("ERRAND_TRANSPORTS"))
      BOOST_TEST(shard.connection()->transport == transport);
  }
}

/// Calls with small and large parameters and bulk fields, several at a time.
Task<> exercise(Member from, size_t to) {
  const auto shard = from.connect<Shard>(to, "shard");
  for (const size_t sizeBytes : {8, 5000, 100'000, 1'500'000}) {
    const auto bytes = pattern(sizeBytes, sizeBytes);
    std::vector<PendingCall<Load>> calls;
    for (size_t i = 0; i < (sizeBytes < 10'000 ? 200 : 2); ++i) {
      auto request = shard.mirrorRequest();
      request.setNumber(i);
      request.setData({reinterpret_cast<const kj::byte*>(bytes.data()), bytes.size()});
      request.setBulk(request.attach(Bytes(bytes)));
      calls.push_back(request.send());
    }
    for (size_t i = 0; i < calls.size(); ++i) {
      const auto reply = co_await calls[i];
      const auto data = reply->getData();
      require(reply->getNumber() == i, "the call's own number");
      require(std::memcmp(data.begin(), bytes.data(), sizeBytes) == 0, "the same data");
      IncomingBulk bulk = reply->bulk(reply->getBulk());
      const Result<SharedBuffer> lent = co_await bulk.borrow();
      require(std::memcmp(lent->data(), bytes.data(), sizeBytes) == 0, "the same bulk field");
    }
  }
  require(shard.connection()->transport == (to == from.index() ? "local" : "thread"), "no other transport");
}

Task<> askWhere(Member from, size_t to, std::string name = "shard") {
  const auto reply = co_await from.connect<Shard>(to, name).whereRequest().send();
  require(reply->getIndex() == to, "the member that was asked for");
}

Task<> callPrinted(Member from, const std::string& printed, size_t index) {
  const auto shard = from.node().connect<Shard>(printed);
  const auto reply = co_await shard.whereRequest().send();
  require(reply->getIndex() == index && shard.connection()->transport == "thread", "a call within the group");
}

Task<> hang(Member member, Event& started) {
  started.set();
  (co_await member.node().sleep(kForever)).value();
}

/// A call to member 0 that has reached its handler.
PendingCall<Load> startScript(Node& client, const Shards& shards) {
  auto call = client.connect<Shard>(shards.printed[0]).scriptRequest().send();
  call.delivered().wait().value();
  return call;
}

detail::Fd dialRaw(const std::string& address) {
  detail::Fd raw(socket(AF_UNIX, SOCK_STREAM, 0));
  sockaddr_un name{AF_UNIX, {}};
  const size_t length = address.copy(name.sun_path + 1, 100, strlen("unix:@"));
  BOOST_REQUIRE(connect(raw.get(), reinterpret_cast<sockaddr*>(&name),
                        offsetof(sockaddr_un, sun_path) + 1 + length) == 0);
  return raw;
}

/// Blocks until the group closes it.
bool endsUnanswered(const detail::Fd& raw) {
  char byte = 0;
  return read(raw.get(), &byte, 1) <= 0;
}

BOOST_AUTO_TEST_SUITE(group)

BOOST_AUTO_TEST_CASE(each_member_has_a_thread_of_its_own) {
  Shards shards(3);
  std::set<std::thread::id> threads{std::this_thread::get_id()};
  for (size_t i = 0; i < 3; ++i)
    threads.insert(shards.on(i, [](Member) { return std::this_thread::get_id(); }));
  BOOST_TEST(threads.size() == 4);
  BOOST_TEST(shards.on(1, [](Member member) { return member.groupSize(); }) == shards.group.size());
}

BOOST_AUTO_TEST_CASE(connections_are_spread_evenly) {
  for (const std::string& address : {std::string(kLoopback), unixAddress()}) {
    const Shards shards(3, nullptr, {}, address);
    std::multiset<uint64_t> served;
    for (int i = 0; i < 6; ++i) served.insert(whereIs(Node().connect<Shard>(shards.name())));
    BOOST_TEST(served == std::multiset<uint64_t>({0, 0, 1, 1, 2, 2}));
  }
}

BOOST_AUTO_TEST_CASE(a_printed_reference_reaches_its_member_through_the_one_address) {
  checkIdentitiesFromOutside({}, kLoopback);
  checkIdentitiesFromOutside({}, unixAddress());
}

#ifdef ERRAND_TLS
BOOST_AUTO_TEST_CASE(a_printed_reference_reaches_its_member_with_tls) {
  Options options;
  options.tls.clusterKey = "a-key-that-only-this-test-has-and-that-is-long-enough";
  checkIdentitiesFromOutside(options, kLoopback);
  checkIdentitiesFromOutside(options, unixAddress());
  const Shards shards(2, nullptr, options);
  BOOST_TEST(failed(thrownBy([&] { whereIs(Node().connect<Shard>(shards.printed[1])); }),
                    ErrorCode::PermissionDenied));
}
#endif

BOOST_AUTO_TEST_CASE(a_reference_that_one_member_passes_on_reaches_another) {
  const Shards shards(3);
  Node client;
  const auto first = client.connect<Shard>(shards.name());
  for (size_t index = 0; index < 3; ++index) {
    auto request = first.siblingRequest();
    request.setIndex(index);
    BOOST_TEST(whereIs(request.send().wait()->getShard()) == index);
  }
}

BOOST_AUTO_TEST_CASE(a_reference_from_before_a_restart_is_stale) {
  const std::string old = Shards(2, nullptr, {}, unixAddress()).printed[1];
  const Shards shards(2, nullptr, {}, unixAddress());
  Node client;
  BOOST_TEST(failed(client.connect<Shard>(old).whereRequest().send().wait(), ErrorCode::Stale,
                    Delivery::NotDelivered));
}

BOOST_AUTO_TEST_CASE(all_members_call_each_other_at_once_without_a_socket) {
  Shards shards(3, nullptr, {}, "");
  BOOST_TEST(succeeded(onThreads(
      9, [&](size_t i) { shards.run(i / 3, [&](Member from) { return exercise(from, i % 3); }).value(); })));
  for (size_t i = 0; i < 3; ++i) {
    const Counters counters = shards.on(i, [](Member member) { return member.node().counters(); });
    BOOST_TEST(counters.streamReads + counters.streamWrites + counters.bytesProcessRead == 0);
    BOOST_TEST(counters.bytesMapped > 0);
  }
}

BOOST_AUTO_TEST_CASE(only_a_sleeping_member_is_woken) {
  for (const Waiting waiting : {Waiting::Spin, Waiting::Sleep}) {
    Shards shards(2, nullptr, {.waiting = waiting});
    const auto wakeUps = [&] {
      return shards.on(0, [](Member member) { return member.node().counters().wakeUpsSent; });
    };
    // Sooner or later a call finds the other member asleep, if it ever sleeps.
    for (int i = 0; i < 10 || (waiting == Waiting::Sleep && i < 10'000 && wakeUps() == 0); ++i)
      BOOST_REQUIRE(
          succeeded(shards.run(0, [&](Member from) { return callPrinted(from, shards.printed[1], 1); })));
    BOOST_TEST((wakeUps() > 0) == (waiting == Waiting::Sleep));
  }
}

BOOST_AUTO_TEST_CASE(a_bad_index_or_name_is_a_clear_error) {
  Shards shards(2);
  BOOST_TEST(failed(shards.run(0, [](Member from) { return askWhere(from, 2); }), ErrorCode::InvalidArgument,
                    "no member 2"));
  BOOST_TEST(failed(shards.run(0, [](Member from) { return askWhere(from, 1, "other"); }),
                    ErrorCode::NotFound, "member 1"));
  const auto print = [](Member from) { return from.connect<Shard>(1, "shard").toString(); };
  BOOST_TEST(failed(thrownBy([&] { shards.on(0, print); }), ErrorCode::InvalidArgument, "by member index"));
  BOOST_TEST(failed(thrownBy([&] { shards.group.poster(2); }), ErrorCode::InvalidArgument, "no member 2"));
  BOOST_TEST(failed(thrownBy([] { Shards(0); }), ErrorCode::InvalidArgument, "not 0"));
}

BOOST_AUTO_TEST_CASE(members_can_call_each_other_during_set_up) {
  std::atomic<uint64_t> sum = 0;
  const NodeGroup group(3, "", [&](Member member) {
    publishShard(member);
    sum += whereIs(member.connect<Shard>((member.index() + 1) % 3, "shard"));
  });
  BOOST_TEST(sum == 3);
}

BOOST_AUTO_TEST_CASE(an_exception_in_set_up_reaches_the_creator_and_frees_the_address) {
  const auto setUp = [](Member member) {
    if (member.index() == 1) throw std::range_error("no disk");
    // This fails too, but only as a consequence.
    whereIs(member.connect<Shard>(1, "shard"));
  };
  BOOST_CHECK_THROW(NodeGroup(3, unixAddress(), setUp), std::range_error);
  const Shards shards(2, nullptr, {}, unixAddress());
  BOOST_TEST(contains(thrownBy([] { Shards(2, nullptr, {}, unixAddress()); }).error().message(),
                      "cannot listen on"));
  BOOST_TEST(failed(thrownBy([] { Shards(2, nullptr, {.windowCalls = 0}); }), ErrorCode::InvalidArgument,
                    "windowCalls"));
}

BOOST_AUTO_TEST_CASE(a_drain_lets_a_call_finish_that_needs_an_idle_member) {
  std::optional<Promise<void>> release;
  const auto script = [&](Member member, LoadCall) -> Task<> {
    Pending<void> released = release.emplace(member.node()).pending();
    (co_await released).value();
    release.reset();
    Task<> ask = askWhere(member, 1);
    co_await std::move(ask);
  };
  Shards shards(2, script);
  std::optional<Node> client(std::in_place);
  const auto idle = client->connect<Shard>(shards.printed[1]);
  whereIs(idle);
  auto call = startScript(*client, shards);

  auto drained = std::async([&] { return shards.group.drain(); });
  Status refusal;
  while (refusal) refusal = idle.whereRequest().send().wait().status();
  BOOST_TEST(failed(refusal, ErrorCode::Disconnected, Delivery::NotDelivered));
  shards.on(0, [&](Member) { release->fulfil(); });
  BOOST_TEST(succeeded(call.wait()));
  client.reset();
  BOOST_TEST(succeeded(drained.get()));
  BOOST_TEST(failed(shards.group.poster(0).post([](Node&) {}), ErrorCode::Disconnected));
}

BOOST_AUTO_TEST_CASE(a_drain_cuts_off_what_outlasts_it_and_names_the_member) {
  Event started;
  Shards shards(3, [&](Member member, LoadCall) { return hang(member, started); });
  Node client;
  auto call = startScript(client, shards);
  started.wait();
  BOOST_TEST(failed(shards.group.drain(20ms), ErrorCode::DeadlineExceeded, "member 0: draining timed out"));
  BOOST_TEST(failed(call.wait(), ErrorCode::Disconnected));
}

BOOST_AUTO_TEST_CASE(stop_ends_calls_and_needs_no_help_from_the_peer) {
  Event started;
  Shards shards(2, [&](Member member, LoadCall) { return hang(member, started); });
  Node client;
  auto call = startScript(client, shards);
  started.wait();
  BOOST_TEST(failed(thrownBy([&] { shards.on(1, [&](Member) { shards.group.stop(); }); }),
                    ErrorCode::InvalidArgument, "own threads"));
  shards.group.stop();
  BOOST_TEST(failed(call.wait(), ErrorCode::Disconnected));
  BOOST_TEST(
      failed(client.connect<Shard>(shards.name()).whereRequest().send().wait(), ErrorCode::Disconnected));
}

BOOST_AUTO_TEST_CASE(a_thread_that_gets_the_id_of_an_ended_member_is_no_member) {
  NodeGroup group(1, "", [](Member) {});
  group.stop();
  Status again;
  std::thread([&] { again = thrownBy([&] { group.stop(); }); }).join();
  BOOST_TEST(succeeded(again));
}

BOOST_AUTO_TEST_CASE(silent_peers_make_way_for_others) {
  const Shards shards(2, nullptr, {.connectTimeout = 1h, .maxHandshakes = 2}, unixAddress());
  const detail::Fd raw[] = {dialRaw(unixAddress()), dialRaw(unixAddress()), dialRaw(unixAddress())};
  BOOST_TEST(whereIs(Node().connect<Shard>(shards.name())) == 0);
  BOOST_TEST(endsUnanswered(raw[0]));
}

BOOST_AUTO_TEST_CASE(a_peer_that_stops_within_its_routing_slip_is_dropped) {
  const Shards shards(2, nullptr, {.connectTimeout = 200ms}, unixAddress());
  const detail::Fd raw = dialRaw(unixAddress());
  send(raw.get(), "ERRAN", 5, MSG_NOSIGNAL);
  BOOST_TEST(endsUnanswered(raw));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
