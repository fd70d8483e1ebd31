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

  /// Until the device has been told of all that was exposed.
  void settle() {
    const size_t frames = near.frames.size();
    until([&] { return far.link->send(1, {}); });
    until([&] { return near.frames.size() > frames; });
  }

  void checkThatAnOldKeyReadsNothing() {
    auto grant = exposeToRead(*far.link, memory);
    const RemoteKey old = grant->key;
    std::vector<std::byte> local = canary(64);
    settle();
    grant.reset();
    fillPattern(memory, 2);
    grant = exposeToRead(*far.link, memory);
    settle();
    BOOST_TEST(succeeded(read(grant->key, 0, std::span(ordinary).last(1))));
    BOOST_TEST(failed(read(old, 0, local), ErrorCode::Disconnected, "remote access error"));
    BOOST_TEST(isCanary(local));
  }

  void checkThatAnOldKeyWritesNothing() {
    fillCanary(memory);
    auto grant = far.link->remoteRegions()->exposeRegion(memory, kMayWrite);
    const RemoteKey old = grant->key;
    settle();
    grant.reset();
    // To another peer.
    const auto other = far.transports.find(transportUnderTest())->createLink({false, {}, {}, 0}).value();
    const auto peer = near.transports.find(transportUnderTest())->createLink({true, {}, {}, 0}).value();
    other->setSink(far);
    peer->setSink(near);
    other->connect(peer->address()).value();
    peer->connect(other->address()).value();
    const auto next = other->remoteRegions()->exposeRegion(memory, kMayWrite);
    settle();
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

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
