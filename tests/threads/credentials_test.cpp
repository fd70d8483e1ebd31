// A group shares its credentials, and the rule for listening without any.
#include <errand/transport/base/text.h>

#include "rig.h"

namespace errand::test {

BOOST_AUTO_TEST_SUITE(group_credentials)

BOOST_AUTO_TEST_CASE(a_group_without_tls_listens_only_on_this_host) {
  BOOST_TEST(failed(thrownBy([] { const Shards shards(2, nullptr, {}, "*:0"); }), ErrorCode::PermissionDenied,
                    "ERRAND_ALLOW_PLAINTEXT=on"));
  Shards shards(2);
  BOOST_TEST(failed(shards.group.setCredentials({.clusterKey = std::string(32, 'k')}),
                    ErrorCode::InvalidArgument, "turned on"));
}

#ifdef ERRAND_TLS
namespace {

constexpr const char* kOldKey = "the-old-key-which-only-this-test-has";
constexpr const char* kNewKey = "the-new-key-which-only-this-test-has";

Options withKeys(const std::string& keys) {
  Options options;
  options.tls.clusterKey = keys;
  options.graceTime = 20s;
  return options;
}

void checkOnlyTheNewKeyIsTaken(Shards& shards) {
  BOOST_TEST(shards.group.credentials().clusterKey == kNewKey);
  for (size_t i = 0; i < shards.group.size(); ++i) {
    BOOST_TEST(shards.on(i, [](Member member) { return member.node().options().tls.clusterKey; }) == kNewKey);
    BOOST_TEST(whereIs(Node(withKeys(kNewKey)).connect<Shard>(shards.printed[i])) == i);
  }
  // Connections are dealt in turn, so each member gets one.
  for (size_t i = 0; i < shards.group.size(); ++i) {
    BOOST_TEST(failed(thrownBy([&] { whereIs(Node(withKeys(kOldKey)).connect<Shard>(shards.name())); }),
                      ErrorCode::PermissionDenied));
  }
}

}  // namespace

BOOST_AUTO_TEST_CASE(what_one_member_sets_holds_for_all) {
  Shards shards(3, nullptr, withKeys(kOldKey));
  BOOST_TEST(succeeded(
      shards.on(1, [](Member member) { return member.node().setCredentials({.clusterKey = kNewKey}); })));
  BOOST_TEST(failed(shards.group.setCredentials({.clusterKey = "short"}), ErrorCode::InvalidArgument));
  checkOnlyTheNewKeyIsTaken(shards);
}

BOOST_AUTO_TEST_CASE(a_reload_on_a_member_that_has_not_heard_undoes_nothing) {
  Shards shards(2, nullptr, withKeys(kOldKey));
  Event copied, changed;
  auto reload = std::async(std::launch::async, [&] {
    return shards.on(1, [&](Member member) {
      const Credentials known = member.node().options().tls;
      copied.set();
      changed.wait();
      return member.node().setCredentials(known);
    });
  });
  copied.wait();
  BOOST_TEST(succeeded(shards.group.setCredentials({.clusterKey = kNewKey})));
  changed.set();
  BOOST_TEST(succeeded(reload.get()));
  checkOnlyTheNewKeyIsTaken(shards);
}

BOOST_AUTO_TEST_CASE(callers_stay_with_their_members_through_rotations_under_load) {
  constexpr size_t kMembers = 3;
  const auto keyOf = [](int number) { return kOldKey + std::to_string(number); };
  Shards shards(kMembers, nullptr, withKeys(keyOf(0)));
  NodeGroup callers(
      kMembers, "", [](Member) {}, withKeys(keyOf(0)));
  std::atomic<size_t> calls[kMembers] = {};
  std::atomic<bool> over = false;
  auto load = std::async(std::launch::async, [&] {
    return onThreads(kMembers, [&](size_t i) {
      // Whatever ends this thread ends the waits below.
      const std::shared_ptr<void> ending(nullptr, [&](void*) { over = true; });
      const BlockingClient<Shard> client(shards.name(), callers.poster(i));
      const auto where = [&] {
        return client.call([](const Ref<Shard>& shard) { return shard.whereRequest().send(); })->getIndex();
      };
      for (const uint64_t first = where(); !over; ++calls[i]) require(where() == first, "the member changed");
    });
  });
  const auto awaitCalls = [&] {
    for (std::atomic<size_t>& count : calls) {
      for (const size_t before = count; count < before + 2 && !over;) std::this_thread::yield();
    }
  };
  for (int round = 0; round < 10; ++round) {
    awaitCalls();
    const std::string old = keyOf(round), fresh = keyOf(round + 1);
    for (const std::string& keys :
         {detail::concat(old, " ", fresh), detail::concat(fresh, " ", old), fresh}) {
      for (NodeGroup* group : {&shards.group, &callers}) group->setCredentials({.clusterKey = keys}).value();
    }
  }
  awaitCalls();
  over = true;
  BOOST_TEST(succeeded(load.get()));
}

BOOST_AUTO_TEST_CASE(a_blocking_client_with_its_own_node_follows_a_rotation) {
  Shards shards(1, nullptr, withKeys(kOldKey));
  BlockingClient<Shard> client(shards.name(), withKeys(kOldKey));
  const auto where = [](const Ref<Shard>& shard) { return shard.whereRequest().send(); };
  BOOST_TEST(succeeded(client.call(where)));
  BOOST_TEST(succeeded(shards.group.setCredentials({.clusterKey = kNewKey})));
  shards.on(0, [](Member) {});
  BOOST_TEST(succeeded(client.setCredentials({.clusterKey = kNewKey})));
  BOOST_TEST(client.credentials().clusterKey == kNewKey);
  BOOST_TEST(succeeded(client.call(where)));
  BlockingClient<Shard> guest(shards.name(), shards.group.poster(0));
  BOOST_TEST(failed(thrownBy([&] { guest.credentials(); }), ErrorCode::InvalidArgument, "another's node"));
}
#endif

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
