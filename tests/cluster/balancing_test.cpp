// Which members get calls, and which own keys. The conformance suite has retries.
#include <ctime>
#include <set>

#include "rig.h"

namespace errand::test {
namespace {

std::vector<ClusterMember> imaginaryMembers(size_t count) {
  std::vector<ClusterMember> members(count);
  for (size_t i = 0; i < count; ++i) members[i].address = "m" + std::to_string(i) + ":7000";
  return members;
}

/// Processor time for a call, the best of several rounds, among that many members that are all connected.
double costOfACall(size_t count, Strategy strategy, bool weighted) {
  Simulated rig(1);
  std::vector<ClusterMember> members;
  for (uint32_t i = 0; i < count; ++i)
    members.push_back({rig.servers[0]->listen("*:0"), weighted ? 1 + i % 4 : 1});
  const auto cluster = rig.client.cluster<Peer>("peer", Members::weighted(members), {.strategy = strategy});
  for (const ClusterMember& member : members)
    cluster.member(member.address).writeRequest().send().wait().value();
  double best = 1e9;
  for (int round = 0; round < 5; ++round) {
    std::vector<PendingCall<Memo>> calls(200);
    const std::clock_t start = std::clock();
    for (size_t i = 0; i < calls.size(); ++i)
      calls[i] = cluster.ref().writeRequest().balanceKey(std::to_string(i)).send();
    best = std::min(best, static_cast<double>(std::clock() - start));
    for (auto& call : calls) call.wait().value();
  }
  return best;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(balancing, Simulated)

BOOST_AUTO_TEST_CASE(a_member_that_never_answered_a_dial_gets_no_call) {
  sim.partition("client", "s2");
  for (const Strategy strategy : {Strategy::RoundRobin, Strategy::LeastLoaded}) {
    const Tally counts =
        tally(client.balance<Peer>("peer", Members::list(addresses), {.strategy = strategy}), 15);
    BOOST_TEST((counts.size() == 2 && counts.at(0) >= 6 && counts.at(1) >= 6));
  }
}

BOOST_AUTO_TEST_CASE(a_key_leaves_an_owner_that_never_answers_after_one_wait) {
  const auto cluster =
      client.cluster<Peer>("peer", Members::list(addresses), {.strategy = Strategy::ConsistentHash});
  const Addresses owners = cluster.owners("key", 2);
  sim.partition("client", owners[0].substr(0, 2));
  for (const Duration most : {1300ms, 1ms}) {
    const auto reply = cluster.ref().writeRequest().balanceKey("key").timeout(most).send().wait();
    BOOST_TEST(addresses.at(numberIn(reply)) == owners[1]);
  }
}

BOOST_AUTO_TEST_CASE(a_frozen_member_is_ejected_and_comes_back_when_it_thaws) {
  const auto cluster = warmCluster();
  sim.stall("s1", 5s);
  const TimePoint frozenAt = sim.now();
  while (cluster.usable(addresses[1]) && sim.now() - frozenAt < 4s) tally(cluster.ref(), 1);
  BOOST_TEST((sim.now() - frozenAt < 1500ms));
  BOOST_TEST((tally(cluster.ref(), 10) == Tally{{0, 5}, {2, 5}}));
  BOOST_TEST(client.counters().ejections == 1U);
  sim.runFor(5s);
  BOOST_TEST((tally(cluster.ref(), 9) == Tally{{0, 3}, {1, 3}, {2, 3}}));
}

BOOST_AUTO_TEST_CASE(slow_handlers_their_errors_and_overload_eject_nobody) {
  const auto cluster = warmCluster({.maxAttempts = 1});
  actors[0]->script = [](MemoCall) -> Task<> { (void)co_await sleep(5s); };
  actors[1]->script = [](MemoCall call) { return call.fail(ErrorCode::Overloaded, "busy"), Task<>(); };
  actors[2]->script = [](MemoCall call) {
    return call.fail(ErrorCode::Disconnected, "my backend is"), Task<>();
  };
  BOOST_TEST((tally(cluster.ref(), 12, 10s) == Tally{{0, 4}, {kFailed, 8}}));
  BOOST_TEST(client.counters().ejections == 0U);
}

BOOST_AUTO_TEST_CASE(members_that_are_not_serving_get_calls_only_when_none_is) {
  servers[0]->setHealth(Health::NotServing, "loading");
  BOOST_TEST(servers[0]->health().reason == "loading");
  const Ref<Peer> any = client.balance<Peer>("peer", Members::list(addresses));
  BOOST_TEST(tally(any, 10).count(0) == 0U);
  for (const auto& server : servers) server->setHealth(Health::NotServing);
  sim.runFor(1ms);
  BOOST_TEST((tally(any, 6) == Tally{{0, 2}, {1, 2}, {2, 2}}));
  servers[0]->setHealth(Health::Serving);
  sim.runFor(1ms);
  BOOST_TEST((tally(any, 6) == Tally{{0, 6}}));
}

BOOST_AUTO_TEST_CASE(a_draining_member_gets_no_call_even_if_it_is_the_last) {
  const auto cluster = warmCluster();
  actors[0]->script = [](MemoCall) -> Task<> { (void)co_await sleep(1s); };
  auto held = cluster.member(addresses[0]).writeRequest().send();
  sim.runFor(1ms);
  auto drained = servers[0]->drain();
  BOOST_TEST((servers[0]->health().state == Health::Draining));
  sim.runFor(1ms);
  BOOST_TEST((tally(cluster.ref(), 6) == Tally{{1, 3}, {2, 3}}));
  BOOST_TEST(client.counters().retries == 0U);
  for (const auto& server : servers) server->setHealth(Health::Draining);
  sim.runFor(1ms);
  BOOST_TEST(failed(cluster.ref().writeRequest().send().wait(), ErrorCode::Disconnected,
                    Delivery::NotDelivered, "draining"));
  BOOST_TEST(servers[0]->statistics().refusals.empty());
  BOOST_TEST(succeeded(held.wait()));
}

BOOST_AUTO_TEST_CASE(a_call_that_had_nowhere_to_go_moves_to_the_first_member_that_is_back) {
  for (const char* host : {"s0", "s1", "s2"}) sim.partition("client", host, host[1] == '1' ? 3s : 1h);
  const Ref<Peer> any = client.balance<Peer>("peer", Members::list(addresses));
  const auto early = any.writeRequest().timeout(500ms).send().wait();
  for (const std::string& address : addresses)
    BOOST_TEST(failed(early, ErrorCode::DeadlineExceeded, Delivery::NotDelivered, address + ": no answer"));
  std::vector<PendingCall<Memo>> calls(6);
  for (auto& call : calls) call = any.writeRequest().timeout(4s).send();
  for (auto& call : calls) BOOST_TEST(numberIn(call.wait()) == 1U);
}

BOOST_AUTO_TEST_CASE(calls_and_keys_are_shared_by_weight) {
  const auto cluster = warmCluster();
  cluster.setMembers({{addresses[0], 100}, {addresses[1], 200}, {addresses[2], 700}}).value();
  Tally counts = tally(cluster.ref(), 200);
  BOOST_TEST((abs(counts[0] - 20) <= 2 && abs(counts[1] - 40) <= 2 && abs(counts[2] - 140) <= 4));
  std::map<std::string, int> keys;
  for (int key = 0; key < 5000; ++key) ++keys[cluster.owners(std::to_string(key))[0]];
  BOOST_TEST(abs(keys[addresses[0]] - 500) < 100);
  BOOST_TEST(abs(keys[addresses[2]] - 3500) < 250);
  BOOST_TEST(failed(cluster.setMembers({{addresses[0], 0}}), ErrorCode::InvalidArgument, "weight"));
  BOOST_TEST(cluster.members().size() == 3U);
}

BOOST_AUTO_TEST_CASE(removing_a_member_changes_no_other_place_in_any_order_of_owners) {
  const auto before = client.cluster<Peer>("peer", Members::pushed()),
             after = client.cluster<Peer>("peer", Members::pushed());
  std::vector<ClusterMember> members = imaginaryMembers(20);
  for (size_t i = 0; i < members.size(); ++i) members[i].weight = 1 + i % 3;
  before.setMembers(members).value();
  const std::string gone = members.back().address;
  members.pop_back();
  after.setMembers({members.rbegin(), members.rend()}).value();
  for (int key = 0; key < 100; ++key) {
    Addresses owners = before.owners(std::to_string(key), 100);
    BOOST_TEST_REQUIRE(std::set(owners.begin(), owners.end()).size() == 20U);
    std::erase(owners, gone);
    BOOST_TEST_REQUIRE(owners == after.owners(std::to_string(key), 100));
  }
  // Nodes of different releases must agree.
  BOOST_TEST(before.owners("key", 3) == (Addresses{"m1:7000", "m2:7000", "m6:7000"}),
             boost::test_tools::per_element());
}

BOOST_AUTO_TEST_CASE(light_members_take_turns_once_a_heavy_one_is_ejected) {
  const auto cluster = client.cluster<Peer>(
      "peer", Members::weighted({{addresses[0], 65535}, {addresses[1], 1}, {addresses[2], 1}}));
  // The heavy one serves first, so that the others start with credit on its scale.
  for (const std::string& address : addresses) cluster.member(address).writeRequest().send().wait().value();
  servers[0]->setHealth(Health::NotServing);
  sim.runFor(1ms);
  Tally counts = tally(cluster.ref(), 20);
  BOOST_TEST((counts[1] >= 8 && counts[2] >= 8));
}

BOOST_AUTO_TEST_CASE(picking_costs_about_the_same_among_many_members) {
  for (const auto& [strategy, weighted] :
       {std::pair(Strategy::RoundRobin, true), std::pair(Strategy::LeastLoaded, false),
        std::pair(Strategy::ConsistentHash, true)}) {
    const double few = costOfACall(10, strategy, weighted),
                 many = costOfACall(quickOrFull(500, 10'000), strategy, weighted);
    BOOST_TEST_MESSAGE("200 calls took " << few << " us among few, and " << many << " us among many");
    BOOST_TEST(many < 8 * few);
  }
}

BOOST_AUTO_TEST_CASE(members_are_pushed_and_watched_and_the_connections_of_removed_ones_close) {
  const auto cluster = client.cluster<Peer>("peer", Members::pushed());
  auto first = cluster.changedSince(0);
  auto early = cluster.ref().writeRequest().send();
  sim.runFor(1s);
  BOOST_TEST((!first.ready() && !early.ready()));
  cluster.setMembers({{addresses[0]}, {addresses[1]}}).value();
  BOOST_TEST((succeeded(first.wait()) && succeeded(early.wait())));

  auto next = cluster.changedSince(cluster.version());
  cluster.setMembers({{addresses[1]}, {addresses[0]}}).value();
  BOOST_TEST(!next.ready());
  actors[0]->script = [](MemoCall) -> Task<> { (void)co_await sleep(5s); };
  const Ref<Peer> leaving = cluster.member(addresses[0]);
  auto slow = leaving.writeRequest().send();
  sim.runFor(1ms);
  cluster.setMembers({{addresses[1]}}).value();
  BOOST_TEST(next.ready());
  BOOST_TEST(numberIn(slow.wait()) == 0U);
  sim.runFor(1ms);
  BOOST_TEST(servers[0]->gauges().connections == 0U);
  BOOST_TEST(servers[1]->gauges().connections == 1U);
  BOOST_TEST(failed(leaving.writeRequest().send().wait(), ErrorCode::NotFound, Delivery::NotDelivered,
                    "is a member"));
  cluster.setMembers({}).value();
  BOOST_TEST(failed(cluster.ref().writeRequest().send().wait(), ErrorCode::NotFound, "no members"));
}

BOOST_AUTO_TEST_CASE(a_watcher_has_a_resolver_polled_with_no_call) {
  Addresses answer{addresses[0]};
  const auto resolver = [&] {
    Promise<Addresses> promise(client);
    promise.fulfil(answer);
    return promise.pending();
  };
  const auto cluster = client.cluster<Peer>("peer", Members::from(resolver));
  cluster.changedSince(0).wait().value();
  answer = addresses;
  BOOST_TEST(succeeded(withTimeout(cluster.changedSince(1), 32s).wait()));
  BOOST_TEST(cluster.members().size() == 3U);
}

BOOST_AUTO_TEST_CASE(a_reference_to_one_member_retries_there) {
  actors[1]->script = [&](MemoCall call) {
    if (actors[1]->calls == 1) call.fail(ErrorCode::Overloaded, "busy");
    return Task<>();
  };
  const auto cluster = client.cluster<Peer>("peer", Members::parse("s0:7000, s1:7000"));
  BOOST_TEST(numberIn(cluster.member("S1:7000").readRequest().send().wait()) == 1U);
  BOOST_TEST((actors[0]->calls == 0 && actors[1]->calls == 2));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
