#include <errand/transport/shm/ring.h>

#include <support/checks.h>

#include <deque>
#include <random>

namespace errand::detail {
namespace {

using Found = RingReader::Found;

uint64_t header(uint64_t lap, uint64_t sizeBytes, uint64_t tag = 0) {
  return tag << 32 | ((lap << 17 | 0x10000) & 0xffff0000) | sizeBytes;
}

/// Both ends of a ring, and a queue that says what it must yield.
struct Ring {
  explicit Ring(size_t sizeBytes)
      : words(sizeBytes / 8),
        memory(std::as_writable_bytes(std::span(words))),
        writer(memory, consumed),
        reader(memory, consumed) {}

  /// Every word of the frame passes for a header of a coming lap.
  bool write(size_t sizeBytes) {
    std::byte* room = writer.claim(sizeBytes);
    if (room == nullptr) return false;
    lap += room <= lastRoom ? 1 : 0;
    lastRoom = room;
    if (room < memory.data() || room + sizeBytes > memory.data() + memory.size()) BOOST_FAIL("room outside");
    ByteVector frame(roundUp(sizeBytes, 8));
    for (size_t at = 0; at < frame.size(); at += 8)
      ByteWriter(&frame[at]).write(header(lap + dice() % 3, dice() % 4 == 0 ? 0xffff : dice() % 32, dice()));
    frame.resize(sizeBytes);
    copyBytes(room, frame);
    model.emplace_back(static_cast<FrameTag>(dice()), std::move(frame));
    writer.commit(model.back().first, sizeBytes);
    return true;
  }

  // Plain comparisons, since there are millions.
  void read() {
    FrameTag tag = 0;
    Bytes frame;
    const Found found = reader.next(tag, frame);
    const bool none = model.empty();
    if (found != (none ? Found::Nothing : Found::Frame)) BOOST_FAIL("wrong outcome on lap " << lap);
    if (none) return;
    if (tag != model.front().first || ByteVector(frame.begin(), frame.end()) != model.front().second)
      BOOST_FAIL("wrong frame on lap " << lap);
    model.pop_front();
  }

  std::vector<uint64_t> words;
  MutableBytes memory;
  std::atomic<uint64_t> consumed{0};
  RingWriter writer;
  RingReader reader;
  std::deque<std::pair<FrameTag, ByteVector>> model;
  std::mt19937_64 dice;
  uint64_t lap = 0;
  std::byte* lastRoom = nullptr;
};

BOOST_AUTO_TEST_SUITE(ring)

BOOST_AUTO_TEST_CASE(yields_what_a_queue_would_though_payloads_mimic_headers) {
  for (const size_t sizeBytes : {256, 512, 1024, 4096}) {
    Ring ring(sizeBytes);
    int refusals = 0;
    for (int step = 0; step < 20'000; ++step) {
      // It fills and empties by turns.
      if (ring.dice() % 8 < (step / 64 % 2 == 0 ? 6U : 2U)) {
        const size_t frameBytes = ring.dice() % (ring.writer.maxFrameBytes() + 1);
        refusals += ring.write(frameBytes) ? 0 : 1;
      } else {
        ring.read();
        if (ring.dice() % 2 == 0) ring.reader.publish();
      }
    }
    BOOST_TEST(refusals > 100);
    BOOST_TEST(ring.lap > 100U);
  }
}

BOOST_AUTO_TEST_CASE(has_room_for_the_largest_frame_whenever_the_reader_has_caught_up) {
  for (const size_t sizeBytes : {256, 512, 2048}) {
    Ring ring(sizeBytes);
    int refusals = 0;
    for (int step = 0; step < 2000; ++step) {
      const size_t most = ring.writer.maxFrameBytes();
      refusals += ring.write(step % 2 == 0 ? most : ring.dice() % most) ? 0 : 1;
      ring.read();
      ring.reader.publish();
    }
    BOOST_TEST(refusals == 0);
  }
}

BOOST_AUTO_TEST_CASE(a_full_ring_says_when_room_has_grown) {
  Ring ring(256);
  while (ring.write(0)) {
  }
  BOOST_TEST(ring.model.size() == 4U);
  ring.read();
  BOOST_TEST(!ring.writer.roomGrew());
  BOOST_TEST(ring.reader.publish());
  BOOST_TEST(ring.writer.roomGrew());
  BOOST_TEST(ring.write(0));
}

BOOST_AUTO_TEST_CASE(a_header_left_from_before_the_stamps_wrapped_is_not_taken_for_a_frame) {
  Ring ring(512);
  // Headers go on every line. Then only the even lines are written, until the odd ones' stamp is due again.
  const auto pass = [&](size_t claimedBytes) {
    std::byte* room = ring.writer.claim(claimedBytes);
    if (room == nullptr) BOOST_FAIL("no room");
    ring.writer.commit(7, claimedBytes);
    FrameTag tag = 0;
    Bytes frame;
    if (ring.reader.next(tag, frame) != Found::Frame || frame.data() != room) BOOST_FAIL("frame lost");
    if (ring.reader.next(tag, frame) != Found::Nothing) BOOST_FAIL("a stale header passed for a frame");
    ring.reader.publish();
  };
  for (int line = 0; line < 8; ++line) pass(0);
  for (int record = 0; record < 4 * 32767; ++record) pass(100);
  BOOST_TEST(ring.words[8] == header(32768, 0, 7));
  for (int line = 0; line < 8; ++line) pass(0);
}

BOOST_AUTO_TEST_CASE(a_size_past_the_limit_or_the_end_is_corruption) {
  FrameTag tag = 0;
  Bytes frame;
  Ring tooLarge(512);
  tooLarge.words[0] = header(0, tooLarge.reader.maxFrameBytes() + 1);
  BOOST_TEST((tooLarge.reader.next(tag, frame) == Found::Corruption));

  Ring pastEnd(512);
  for (int line = 0; line < 7; ++line) {
    pastEnd.write(0);
    pastEnd.read();
  }
  pastEnd.words[56] = header(0, 57);
  BOOST_TEST((pastEnd.reader.next(tag, frame) == Found::Corruption));

  Ring endlessSkips(512);
  endlessSkips.write(0);
  endlessSkips.read();
  endlessSkips.words[8] = header(0, 0xffff);
  endlessSkips.words[0] = header(1, 0xffff);
  BOOST_TEST((endlessSkips.reader.next(tag, frame) == Found::Corruption));
}

BOOST_AUTO_TEST_CASE(a_position_within_a_line_does_not_stretch_the_known_room) {
  for (uint64_t consumed = 256; consumed < 320; ++consumed) {
    Ring ring(512);
    ring.consumed = consumed;
    int frames = 0;
    // As a sender does, it claims only when the known room is too small.
    for (; frames < 20 && (!ring.writer.knownRoom().empty() || ring.writer.claim(0) != nullptr); ++frames) {
      BOOST_REQUIRE(ring.writer.knownRoom().size() < ring.memory.size());
      ring.writer.commit(0, 0);
    }
    BOOST_TEST(frames == 12);
  }
}

BOOST_AUTO_TEST_CASE(no_contents_lead_either_end_outside_the_ring) {
  std::mt19937_64 dice;
  int frames = 0;
  int strays = 0;
  for (int round = 0; round < 2000; ++round) {
    Ring ring(512);
    const auto inside = [&](const std::byte* at, size_t sizeBytes) {
      return at >= ring.memory.data() && at + sizeBytes <= ring.memory.data() + ring.memory.size();
    };
    for (int step = 0; step < 20; ++step) {
      for (size_t at = 0; at < 64; at += 8)
        ring.words[at] = header(dice() % 3, dice() % 4 == 0 ? dice() & 0xffff : dice() % 130);
      FrameTag tag = 0;
      if (Bytes frame; ring.reader.next(tag, frame) == Found::Frame) {
        ++frames;
        strays += inside(frame.data(), frame.size()) ? 0 : 1;
      }
      ring.consumed = dice() >> dice() % 64;
      if (const size_t sizeBytes = dice() % 121; const std::byte* room = ring.writer.claim(sizeBytes)) {
        strays += inside(room, sizeBytes) ? 0 : 1;
        ring.writer.commit(0, sizeBytes);
      }
    }
  }
  BOOST_TEST(frames > 1000);
  BOOST_TEST(strays == 0);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
