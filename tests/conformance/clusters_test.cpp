// Reconnection, balanced references and retries.
#include <map>

#include "things.h"

namespace errand::test {
namespace {

using Addresses = std::vector<std::string>;
using Tally = std::map<uint64_t, int>;

Task<> stall(ThingCall) { (void)co_await sleep(kForever); }

/// Three nodes, whose Things are numbered from 0.
struct Cluster : ThingRig {
  void setup() {
    clientOptions.maxReconnectDelay = 40ms;
    client = &addNode(clientOptions);
    for (uint64_t number = 0; number < 3; ++number) {
      const auto [node, where] = addServer(number, ledgers.emplace_back(std::make_shared<Ledger>()));
      nodes.push_back(&node);
      addresses.push_back(where);
    }
  }

  Ref<Thing> balanced(const BalanceOptions& options = {}) {
    return client->balance<Thing>("thing", Members::list(addresses), options);
  }
  /// The same, once every member is known to be serving.
  Ref<Thing> connected(const BalanceOptions& options = {}) {
    const auto all = client->cluster<Thing>("thing", Members::list(addresses), options);
    for (const std::string& member : addresses) tryNote(all.member(member)).value();
    return all.ref();
  }
  Tally tally(const Ref<Thing>& target, int calls) {
    Tally counts;
    for (int i = 0; i < calls; ++i) ++counts[numberOf(target)];
    return counts;
  }
  void kill(size_t index) {
    const uint64_t before = client->gauges().connections;
    destroy(*nodes[index]);
    until([&] { return client->gauges().connections < before; });
  }
  void revive(size_t index) {
    nodes[index] = &addNode();
    nodes[index]->publish("thing", nodes[index]->spawn<PlainThing>(ledgers[index], index));
    nodes[index]->listen(addresses[index]);
  }

  std::vector<Node*> nodes;
  Addresses addresses;
  std::vector<std::shared_ptr<Ledger>> ledgers;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(clusters, Cluster)

BOOST_AUTO_TEST_CASE(dialling_backs_off_and_a_call_waits_for_it) {
  const Ref<Thing> direct = client->connect<Thing>(addresses[0] + "/thing");
  BOOST_TEST(numberOf(direct) == 0U);
  kill(0);
  const TimePoint start = now();
  for (int i = 0; i < 4; ++i)
    BOOST_TEST(failed(tryNote(direct), ErrorCode::Disconnected, Delivery::NotDelivered));
  BOOST_TEST((now() - start >= (20ms + 40ms + 40ms) / 2));
  revive(0);
  BOOST_TEST(numberOf(direct) == 0U);
}

BOOST_AUTO_TEST_CASE(round_robin_skips_a_dead_node_until_it_is_back) {
  const Ref<Thing> any = connected();
  BOOST_TEST((tally(any, 6) == Tally{{0, 2}, {1, 2}, {2, 2}}));
  kill(1);
  BOOST_TEST((tally(any, 6) == Tally{{0, 3}, {2, 3}}));
  BOOST_TEST(client->counters().retries == 0U);
  revive(1);
  until([&] { return numberOf(any) == 1; });
}

BOOST_AUTO_TEST_CASE(least_loaded_avoids_a_busy_node) {
  const Ref<Thing> any = connected({.strategy = Strategy::LeastLoaded});
  ledgers[2]->script = stall;
  auto stuck = client->connect<Thing>(addresses[2] + "/thing").scriptRequest().send();
  BOOST_TEST((tally(any, 6) == Tally{{0, 3}, {1, 3}}));
}

BOOST_AUTO_TEST_CASE(a_consistent_hash_moves_only_the_keys_of_a_lost_node) {
  const auto owners = [&] {
    const Ref<Thing> any = balanced({.strategy = Strategy::ConsistentHash});
    Numbers found;
    for (int key = 0; key < 90; ++key)
      found.push_back(finish(any.noteRequest().balanceKey(std::to_string(key)).send())->getNumber());
    return found;
  };
  const Numbers before = owners();
  for (uint64_t number = 0; number < 3; ++number)
    BOOST_TEST(std::count(before.begin(), before.end(), number) > 0);
  std::reverse(addresses.begin(), addresses.end());
  BOOST_TEST(owners() == before);
  kill(1);
  const Numbers later = owners();
  for (size_t key = 0; key < before.size(); ++key)
    BOOST_TEST((before[key] == 1 ? later[key] != 1 : later[key] == before[key]));
  BOOST_TEST(failed(tryNote(balanced({.strategy = Strategy::ConsistentHash})), ErrorCode::InvalidArgument,
                    "balanceKey"));
}

BOOST_AUTO_TEST_CASE(a_key_stays_with_an_owner_that_is_busy_and_leaves_one_that_drains) {
  const Ref<Thing> any = balanced({.strategy = Strategy::ConsistentHash});
  const auto ask = [&] { return finish(any.againRequest().balanceKey("key").send()); };
  const uint64_t owner = finish(any.noteRequest().balanceKey("key").send())->getNumber();
  Tally attempts;
  for (uint64_t index = 0; index < 3; ++index) {
    ledgers[index]->script = [&, index](ThingCall call) {
      ++attempts[index];
      if (index == owner) call.fail(ErrorCode::Overloaded, "busy");
      return Task<>();
    };
  }
  BOOST_TEST(failed(ask(), ErrorCode::Overloaded));
  BOOST_TEST((attempts == Tally{{owner, 3}}));

  // A call under way keeps the draining node connected.
  ledgers[owner]->script = stall;
  const auto held = any.scriptRequest().balanceKey("key").send();
  finish(held.delivered()).value();
  const Pending<void> drained = nodes[owner]->drain();
  BOOST_TEST(succeeded(ask()));
  BOOST_TEST(attempts.size() == 2U);
}

BOOST_AUTO_TEST_CASE(a_key_returns_to_an_owner_that_came_back_while_no_call_was_made) {
  const Ref<Thing> any = balanced({.strategy = Strategy::ConsistentHash});
  const auto answerer = [&] { return finish(any.noteRequest().balanceKey("key").send())->getNumber(); };
  const uint64_t owner = answerer();
  kill(owner);
  revive(owner);
  finish(client->sleep(2 * clientOptions.maxReconnectDelay)).value();
  BOOST_TEST(answerer() == owner);
}

BOOST_AUTO_TEST_CASE(a_delivered_call_is_retried_only_if_it_is_idempotent) {
  const Ref<Thing> any = balanced();
  std::vector<size_t> ranAt;
  for (size_t index = 0; index < 3; ++index) {
    ledgers[index]->script = [&, index](ThingCall call) {
      ranAt.push_back(index);
      return ranAt.size() < 3 ? stall(call) : (call.results().setData(call.params().getData()), Task<>());
    };
  }
  auto once = any.scriptRequest().send();
  finish(once.delivered()).value();
  until([&] { return ranAt.size() == 1; });
  destroy(*nodes[ranAt[0]]);
  BOOST_TEST(failed(finish(once), ErrorCode::Disconnected, Delivery::Delivered));

  auto twice = numbered(any.againRequest(), 1, 300 * kKiB).send();
  until([&] { return ranAt.size() == 2; });
  destroy(*nodes[ranAt[1]]);
  BOOST_TEST(finish(twice)->getData().size() == 300 * kKiB);
  BOOST_TEST(ranAt.size() == 3U);
}

BOOST_AUTO_TEST_CASE(refused_calls_are_retried_within_the_attempts_and_the_budget) {
  const Ref<Thing> all = connected();
  nodes[0]->unpublish("thing");
  nodes[1]->unpublish("thing");
  BOOST_TEST((tally(all, 3) == Tally{{2, 3}}));
  nodes[2]->unpublish("thing");
  const uint64_t before = client->counters().retries;
  const Ref<Thing> any = balanced({.retryBurst = 3, .retryRatio = 0});
  BOOST_TEST(failed(tryNote(any), ErrorCode::NotFound, Delivery::NotDelivered));
  BOOST_TEST(client->counters().retries == before + 2);
  for (int i = 0; i < 2; ++i) BOOST_TEST(failed(tryNote(any), ErrorCode::NotFound, "budget"));
  BOOST_TEST(client->counters().retries == before + 3);
}

BOOST_AUTO_TEST_CASE(a_call_that_is_turned_away_at_once_keeps_its_deadline) {
  clientOptions.maxQueuedCalls = 1;
  const auto any =
      addNode(clientOptions)
          .balance<Thing>("thing", Members::list({addresses[0]}), {.maxAttempts = 1000, .retryBurst = 1000});
  pause(*nodes[0]);
  auto first = any.noteRequest().send();
  BOOST_TEST(failed(finish(any.noteRequest().timeout(10ms).send()), ErrorCode::DeadlineExceeded,
                    Delivery::NotDelivered));
  resume(*nodes[0]);
  BOOST_TEST(succeeded(finish(first)));
}

BOOST_AUTO_TEST_CASE(a_resolver_is_asked_again_and_a_bad_answer_changes_nothing) {
  Addresses answer;
  int asked = 0;
  const auto resolver = [&] {
    ++asked;
    Promise<Addresses> promise(*client);
    promise.fulfil(answer);
    return promise.pending();
  };
  const Ref<Thing> any = client->balance<Thing>("thing", Members::from(resolver), {.refresh = 0ms});
  BOOST_TEST(failed(tryNote(any), ErrorCode::NotFound, Delivery::NotDelivered, "no members"));
  answer = {addresses[0]};
  BOOST_TEST(numberOf(any) == 0U);
  answer = {addresses[1], "no port"};
  BOOST_TEST((tally(any, 4) == Tally{{0, 4}}));
  BOOST_TEST(asked > 2);
  answer = {addresses[2]};
  until([&] { return numberOf(any) == 2; });
  BOOST_TEST(failed(thrownBy([&] { (void)any.toString(); }), ErrorCode::InvalidArgument, "balanced"));
  BOOST_TEST(failed(thrownBy([&] { (void)client->balance<Thing>("thing", Members::list({"x"})); }),
                    ErrorCode::InvalidArgument));
}

BOOST_AUTO_TEST_CASE(a_dns_name_gives_the_members) {
  const std::string where = nodes[1]->listen("127.0.0.1:0");

  BOOST_TEST(numberOf(client->balance<Thing>(
                 "thing", Members::dns("localhost" + where.substr(where.find(':'))))) == 1U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
