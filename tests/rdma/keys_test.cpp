// Keys that have been revoked, on a device that hands the same ones out again.
#include <errand/transport/memory/buffer_pool.h>

#include "link_rig.h"

namespace errand::test {
namespace {

using namespace detail;

/// The far end's memory, which is a Buffer or else ordinary.
template <bool kInBuffer>
struct Reused : LinkPair {
  Buffer buffer = far.loop.buffers().allocate(64 * kKiB).value();
  std::vector<std::byte> ordinary = canary(64 * kKiB);
  const MutableBytes memory = kInBuffer ? buffer.bytes() : MutableBytes(ordinary);

  void checkThatAnOldKeyReadsNothing() {
    auto grant = exposeToRead(*far.link, memory);
    const RemoteKey old = grant->key;
    std::vector<std::byte> local = canary(64);
    shareKeys();
    grant.reset();
    fillPattern(memory, 2);
    grant = exposeToRead(*far.link, memory);
    shareKeys();
    BOOST_TEST(succeeded(read(grant->key, 0, std::span(ordinary).last(1))));
    BOOST_TEST(failed(read(old, 0, local), ErrorCode::Disconnected, "remote access error"));
    BOOST_TEST(isCanary(local));
  }

  void checkThatAnOldKeyWritesNothing() {
    fillCanary(memory);
    auto grant = far.link->remoteRegions()->exposeRegion(memory, kMayWrite);
    const RemoteKey old = grant->key;
    shareKeys();
    grant.reset();
    // To another peer.
    const auto other = far.transports.find(transportUnderTest())->createLink({false, {}, {}, 0}).value();
    const auto peer = near.transports.find(transportUnderTest())->createLink({true, {}, {}, 0}).value();
    other->setSink(far);
    peer->setSink(near);
    other->connect(peer->address()).value();
    peer->connect(other->address()).value();
    const auto next = other->remoteRegions()->exposeRegion(memory, kMayWrite);
    shareKeys();
    BOOST_TEST(failed(write(old, 0, pattern(8, 1)), ErrorCode::Disconnected, "remote access error"));
    BOOST_TEST(isCanary(memory));
  }
};

BOOST_AUTO_TEST_SUITE(only_rdma)
BOOST_AUTO_TEST_SUITE(keys)

BOOST_FIXTURE_TEST_CASE(an_old_key_does_not_read_a_buffer_that_is_offered_again, Reused<true>) {
  checkThatAnOldKeyReadsNothing();
}
BOOST_FIXTURE_TEST_CASE(an_old_key_does_not_read_other_memory_that_is_offered_again, Reused<false>) {
  checkThatAnOldKeyReadsNothing();
}
BOOST_FIXTURE_TEST_CASE(a_revoked_peer_does_not_write_a_buffer_that_another_is_granted, Reused<true>) {
  checkThatAnOldKeyWritesNothing();
}
BOOST_FIXTURE_TEST_CASE(a_revoked_peer_does_not_write_other_memory_that_another_is_granted, Reused<false>) {
  checkThatAnOldKeyWritesNothing();
}

// A window has 256 keys.
BOOST_FIXTURE_TEST_CASE(an_old_key_does_not_come_round_again, Reused<true>) {
  const auto isSame = [](const RemoteKey& one, const RemoteKey& other) {
    return one.address == other.address && one.token == other.token;
  };
  auto grant = exposeToRead(*far.link, memory);
  const RemoteKey old = grant->key;
  for (int round = 0; round < 300; ++round) {
    Ending revoked;
    if (round > 0 && grant->startRevoking(revoked)) until([&] { return !revoked.statuses.empty(); });
    grant.reset();
    grant = exposeToRead(*far.link, memory);
    BOOST_REQUIRE(!isSame(grant->key, old));
  }
  std::vector<std::byte> local(64);
  BOOST_TEST(succeeded(read(grant->key, 0, local)));
  BOOST_TEST(failed(read(old, 0, local), ErrorCode::Disconnected, "remote access error"));
}

BOOST_FIXTURE_TEST_CASE(a_key_works_no_more_once_its_revocation_has_completed, Reused<true>) {
  const auto grant = exposeToRead(*far.link, memory);
  std::vector<std::byte> local(64);
  BOOST_TEST(succeeded(read(grant->key, 0, local)));
  Ending revoked;
  const bool hasWindows = far.link->limits().rendezvousBytes == 64 * kKiB;
  BOOST_REQUIRE(grant->startRevoking(revoked) == hasWindows);
  if (!hasWindows) return;
  until([&] { return !revoked.statuses.empty(); });
  BOOST_TEST(failed(read(grant->key, 0, local), ErrorCode::Disconnected, "remote access error"));
}

BOOST_FIXTURE_TEST_CASE(a_key_within_a_buffer_reaches_nothing_beside_it, Reused<true>) {
  const auto grant = exposeToRead(*far.link, memory.subspan(4096, 4096));
  RemoteKey wider = grant->key;
  ++wider.detail;
  std::vector<std::byte> local(1);
  BOOST_TEST(succeeded(read(wider, 4095, local)));
  BOOST_TEST(failed(read(wider, 4096, local), ErrorCode::Disconnected, "remote access error"));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
