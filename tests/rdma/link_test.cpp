// The link contract on an RDMA device: frames under credit, and native remote memory.
#include <errand/transport/memory/buffer_pool.h>

#include <sys/mman.h>

#include "link_rig.h"

namespace errand::test {
namespace {

using namespace detail;
using enum AtomicUpdate::Operation;

constexpr Rights kAllRights = kMayRead | kMayWrite | kMayUpdateAtomically;

size_t frameBytesFor(size_t number) { return number % 3 == 0 ? 8000 : number * 37 % 300; }

/// Sends numbered frames until there is no room, or `most` have gone.
void sendWhileRoom(LinkEnd& end, size_t& sent, size_t most) {
  while (sent < most && end.link->send(sent << 8, pattern(frameBytesFor(sent), sent))) ++sent;
}

bool hasFramesInOrder(const LinkEnd& end, size_t count) {
  size_t number = 0;
  for (const auto& [tag, frame] : end.frames) {
    if (tag != number << 8 || !isPattern(frame, frameBytesFor(number), number)) return false;
    ++number;
  }
  return number == count;
}

BOOST_AUTO_TEST_SUITE(only_rdma)
BOOST_FIXTURE_TEST_SUITE(links, LinkPair)

BOOST_AUTO_TEST_CASE(a_receiver_that_does_not_look_stops_the_sender_and_loses_nothing) {
  constexpr size_t kFrames = 600;
  size_t sent = 0;
  // For longer than a device would go on trying, had it found no buffer.
  const TimePoint limit = now() + 400ms;
  until([&] { return sendWhileRoom(near, sent, kFrames), now() > limit; }, &near);
  BOOST_TEST(sent < kFrames);
  BOOST_TEST(succeeded(near.failure));

  size_t roomsSeen = near.rooms;
  until([&] {
    if (std::exchange(roomsSeen, near.rooms) != near.rooms) sendWhileRoom(near, sent, kFrames);
    return far.frames.size() == kFrames;
  });
  BOOST_TEST(hasFramesInOrder(far, kFrames));
}

BOOST_AUTO_TEST_CASE(two_ends_that_have_both_run_out_of_credit_carry_on) {
  constexpr size_t kFrames = 600;
  size_t sentNear = 0;
  size_t sentFar = 0;
  until([&] {
    sendWhileRoom(near, sentNear, kFrames);
    sendWhileRoom(far, sentFar, kFrames);
    return near.frames.size() == kFrames && far.frames.size() == kFrames;
  });
  BOOST_TEST(hasFramesInOrder(near, kFrames));
  BOOST_TEST(hasFramesInOrder(far, kFrames));
}

BOOST_AUTO_TEST_CASE(what_one_turn_sends_leaves_with_one_doorbell) {
  for (int i = 0; i < 3; ++i) BOOST_TEST(near.link->send(1, pattern(8000, i)));
  for (int i = 0; i < 50; ++i) BOOST_TEST(near.link->send(1, pattern(100, i)));
  until([&] { return far.frames.size() == 53; });
  BOOST_TEST(near.loop.counters().rdmaDoorbells == 1U);
  BOOST_TEST(near.loop.counters().rdmaWorkRequests == 4U);
}

BOOST_AUTO_TEST_CASE(closing_sends_every_frame_that_was_taken_even_without_credit) {
  size_t sent = 0;
  sendWhileRoom(near, sent, SIZE_MAX);
  near.link->close();
  near.transports.shutDown();
  far.link->drain();
  BOOST_TEST(hasFramesInOrder(far, sent));
}

BOOST_AUTO_TEST_CASE(a_frame_is_sent_from_a_buffer_in_place_and_from_other_memory_by_copy) {
  const Buffer buffer = near.loop.buffers().allocate(64 * kKiB).value();
  fillPattern(buffer.bytes().first(5001), 1);
  Ending ending;
  const auto outcome = near.link->sendZcopy(1, pattern(16, 2), buffer.bytes().first(5001), ending);
  BOOST_TEST((outcome == Link::Outcome::Started));
  BOOST_TEST((near.link->sendZcopy(1, pattern(16, 2), pattern(5001, 1), ending) == Link::Outcome::Done));
  BOOST_TEST(succeeded(finish(ending)));
  until([&] { return far.frames.size() == 2; });
  for (const auto& [tag, frame] : far.frames) {
    BOOST_TEST(isPattern(Bytes(frame).first(16), 16, 2));
    BOOST_TEST(isPattern(Bytes(frame).subspan(16), 5001, 1));
  }
}

BOOST_AUTO_TEST_CASE(writes_and_reads_of_every_size_touch_exactly_their_range) {
  uint64_t total = 0;
  for (const size_t size :
       {size_t{0}, size_t{1}, size_t{216}, size_t{217}, size_t{20'001}, 40 * kKiB, kMiB + 5}) {
    BOOST_TEST_INFO_SCOPE(size);
    std::vector<std::byte> region = canary(size + 6);
    const auto grant = far.link->remoteRegions()->exposeRegion(region, kMayRead | kMayWrite);
    BOOST_REQUIRE(grant);
    BOOST_TEST(succeeded(write(grant->key, 3, pattern(size, size))));
    BOOST_TEST(isPattern(Bytes(region).subspan(3, size), size, size));
    BOOST_TEST((std::ranges::equal(Bytes(region).first(3), canary(3)) && isCanary(Bytes(region).last(3))));
    std::vector<std::byte> back = canary(size + 1);
    BOOST_TEST(succeeded(read(grant->key, 3, MutableBytes(back).first(size))));
    BOOST_TEST(isPattern(Bytes(back).first(size), size, size));
    BOOST_TEST(isCanary(Bytes(back).last(1)));
    total += size;
  }
  BOOST_TEST(near.loop.counters().bytesRdmaWritten == total);
  BOOST_TEST(near.loop.counters().bytesRdmaRead + near.loop.counters().bytesStaged == total);
  BOOST_TEST(far.frames.empty());
}

BOOST_AUTO_TEST_CASE(a_read_only_region_can_stay_registered_as_a_source) {
  const Mapping pages = Mapping::anonymous(64 * kKiB).value();
  const MutableBytes source(pages.data(), pages.size());
  fillPattern(source, 1);
  BOOST_REQUIRE(mprotect(source.data(), source.size(), PROT_READ) == 0);
  const Registration registration = near.loop.buffers().registerRegion(source).value();
  std::vector<std::byte> region(source.size());
  const auto grant = far.link->remoteRegions()->exposeRegion(region, kMayWrite);
  const uint64_t before = near.loop.counters().rdmaRegistrations;
  for (int i = 0; i < 3; ++i) BOOST_TEST(succeeded(write(grant->key, 0, source)));
  BOOST_TEST(isPattern(region, region.size(), 1));
  BOOST_TEST(near.loop.counters().rdmaRegistrations - before == 1U);
}

BOOST_AUTO_TEST_CASE(read_only_memory_can_be_exposed_whether_or_not_it_is_registered) {
  const Mapping pages = Mapping::anonymous(64 * kKiB).value();
  const MutableBytes source(pages.data(), pages.size());
  fillPattern(source, 1);
  BOOST_REQUIRE(mprotect(source.data(), source.size(), PROT_READ) == 0);
  for (const bool registered : {false, true}) {
    const Registration registration =
        registered ? far.loop.buffers().registerRegion(source).value() : Registration();
    for (const auto& grant :
         {exposeToRead(*far.link, source), far.link->remoteRegions()->exposeRegion(source, kMayRead)}) {
      BOOST_REQUIRE(grant);
      std::vector<std::byte> local(source.size());
      BOOST_TEST(succeeded(read(grant->key, 0, local)));
      BOOST_TEST(isPattern(local, local.size(), 1));
    }
  }
}

BOOST_AUTO_TEST_CASE(atomics_add_and_compare_and_swap) {
  uint64_t words[2] = {7, 0x0102030405060708};
  const auto grant =
      far.link->remoteRegions()->exposeRegion(std::as_writable_bytes(std::span(words)), kMayUpdateAtomically);
  BOOST_TEST((near.link->limits().atomics & AtomicUpdate{Add, 8}.ability()) != 0);
  BOOST_TEST(update(grant->key, 8, {Add, 8, 0xf8}).value() == 0x0102030405060708U);
  BOOST_TEST(update(grant->key, 8, {CompareSwap, 8, 1, 2}).value() == 0x0102030405060800U);
  BOOST_TEST(update(grant->key, 8, {CompareSwap, 8, 9, 0x0102030405060800}).value() == 0x0102030405060800U);
  BOOST_TEST((words[0] == 7U && words[1] == 9U));
  BOOST_TEST(near.loop.counters().rdmaAtomics == 3U);
}

BOOST_AUTO_TEST_CASE(more_operations_than_the_queue_holds_wait_and_end_in_order) {
  uint64_t word = 0;
  const auto grant =
      far.link->remoteRegions()->exposeRegion(std::as_writable_bytes(std::span(&word, 1)), kAllRights);
  shareKeys();
  std::vector<uint64_t> previous(300);
  Ending ending;
  for (uint64_t& each : previous)
    near.link->remoteRegions()->atomic(grant->key, 0, {Add, 8, 1}, each, ending);
  until([&] { return ending.statuses.size() == previous.size(); });
  for (size_t i = 0; i < previous.size(); ++i) BOOST_REQUIRE((ending.statuses[i].ok() && previous[i] == i));
}

BOOST_AUTO_TEST_CASE(a_write_behind_a_fence_does_not_show_in_an_earlier_read) {
  std::vector<std::byte> region = pattern(256 * kKiB, 1);
  const auto grant = far.link->remoteRegions()->exposeRegion(region, kAllRights);
  shareKeys();
  std::vector<std::byte> before(region.size());
  const std::vector<std::byte> update = pattern(64, 2);
  Ending ending;
  near.link->remoteRegions()->read(grant->key, 0, before, ending);
  near.link->remoteRegions()->fence();
  near.link->remoteRegions()->write(grant->key, region.size() - update.size(), update, ending);
  until([&] { return ending.statuses.size() == 2; });
  BOOST_TEST(isPattern(before, before.size(), 1));
  BOOST_TEST(isPattern(Bytes(region).last(64), 64, 2));
}

BOOST_AUTO_TEST_CASE(a_wrong_range_right_or_alignment_is_an_error_that_harms_nobody) {
  std::vector<std::byte> region = canary(64);
  const auto all = far.link->remoteRegions()->exposeRegion(region, kAllRights);
  const auto readable = exposeToRead(*far.link, region);
  std::vector<std::byte> local(8);
  BOOST_TEST(failed(write(all->key, 57, local), ErrorCode::InvalidArgument, "outside"));
  BOOST_TEST(failed(read(all->key, UINT64_MAX - 3, local), ErrorCode::InvalidArgument, "outside"));
  BOOST_TEST(failed(write(readable->key, 0, local), ErrorCode::PermissionDenied));
  BOOST_TEST(failed(update(readable->key, 0, {Add, 8, 1}), ErrorCode::PermissionDenied));
  BOOST_TEST(failed(update(all->key, 4, {Add, 8, 1}), ErrorCode::InvalidArgument, "aligned"));
  if ((near.link->limits().atomics & AtomicUpdate{Xor, 4}.ability()) == 0) {
    BOOST_TEST(failed(update(all->key, 0, {Xor, 4, 1}), ErrorCode::Unimplemented));
  }
  BOOST_TEST(succeeded(read(readable->key, 56, local)));
  BOOST_TEST(isCanary(region));
}

// These two alter a key, to get past the checks of the side that starts an operation.
BOOST_AUTO_TEST_CASE(the_device_keeps_a_peer_within_the_range) {
  std::vector<std::byte> memory = canary(128);
  const auto grant = far.link->remoteRegions()->exposeRegion(MutableBytes(memory).first(64), kAllRights);
  RemoteKey wider = grant->key;
  ++wider.detail;
  BOOST_TEST(failed(write(wider, 64, pattern(1, 1)), ErrorCode::Disconnected, "remote access error"));
  BOOST_TEST(isCanary(memory));
}

BOOST_AUTO_TEST_CASE(the_device_lets_nobody_write_what_was_offered_for_reading) {
  std::vector<std::byte> memory = canary(64);
  const auto grant = exposeToRead(*far.link, memory);
  RemoteKey bolder = grant->key;
  bolder.token |= uint64_t{kMayWrite} << 32;
  BOOST_TEST(failed(write(bolder, 0, pattern(8, 1)), ErrorCode::Disconnected, "remote access error"));
  BOOST_TEST(isCanary(memory));
}

BOOST_AUTO_TEST_CASE(the_device_refuses_a_key_whose_grant_has_gone) {
  const Buffer buffer = far.loop.buffers().allocate(64 * kKiB).value();
  fillPattern(buffer.bytes(), 1);
  const RemoteKey stale = exposeToRead(*far.link, buffer.bytes())->key;
  std::vector<std::byte> local = canary(64);
  BOOST_TEST(failed(read(stale, 0, local), ErrorCode::Disconnected, "remote access error"));
  BOOST_TEST(isCanary(local));
}

BOOST_AUTO_TEST_CASE(an_abandoned_read_leaves_its_memory_alone_and_the_link_whole) {
  const std::vector<std::byte> source = pattern(64 * kKiB, 1);
  const auto grant = exposeToRead(*far.link, source);
  shareKeys();
  for (const size_t size : {size_t{1000}, source.size()}) {
    std::vector<std::byte> target(size);
    Ending abandoned;
    near.link->remoteRegions()->read(grant->key, 0, target, abandoned);
    near.loop.flush();
    near.link->abandon(abandoned);
    fillCanary(target);
    std::vector<std::byte> later(source.size());
    BOOST_TEST(succeeded(read(grant->key, 0, later)));
    BOOST_TEST(abandoned.statuses.empty());
    BOOST_TEST(isCanary(target));
  }
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_CASE(a_peer_that_sends_without_credit_fails_the_link, LinkRig) {
  constexpr size_t kCreditsOffset = 6;
  size_t credits = 0;
  connect([&](ByteVector& address) {
    credits = std::to_integer<size_t>(address[kCreditsOffset]);
    address[kCreditsOffset] = static_cast<std::byte>(credits + 2);
  });
  while (near.link->send(1, pattern(8000, 1))) {
  }
  near.link->close();
  near.transports.shutDown();
  until([&] { return !far.failure; }, &far);
  BOOST_TEST(failed(far.failure, ErrorCode::Protocol, "no credit"));
  BOOST_TEST(far.frames.size() == credits);
}

BOOST_FIXTURE_TEST_CASE(a_malformed_address_is_refused, LinkRig) {
  Transport& transport = *near.transports.find(transportUnderTest());
  const auto link = transport.createLink({true, {}, {}, 0}).value();
  link->setSink(near);
  const ByteVector good = link->address();
  for (size_t size = 0; size < good.size(); ++size) {
    BOOST_TEST(failed(link->connect(Bytes(good).first(size)), ErrorCode::Protocol, "malformed"));
  }
  BOOST_TEST(failed(link->connect(ByteVector(good.size(), std::byte{0xff})), ErrorCode::Protocol));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
