#include <errand/transport/memory/mapping.h>

#include <support/checks.h>
#include <support/duplex_pair.h>
#include <sys/mman.h>

#include <csignal>
#include <deque>
#include <functional>
#include <random>

namespace errand::detail {
namespace {

using Found = Duplex::Found;

/// Two ends, and for each a queue that says what the other must get from it.
struct Dialogue : test::DuplexPair {
  enum class Went { Nowhere, InRing, InBox };
  struct Sent {
    FrameTag tag;
    ByteVector frame;
  };

  using DuplexPair::DuplexPair;

  Went write(size_t side, size_t sizeBytes, bool preferBox, bool hold = false) {
    Duplex& end = ends[side];
    end.preferBox(preferBox);
    const MutableBytes known = end.knownRoom();
    std::byte* room = end.claim(sizeBytes);
    if (sizeBytes < known.size() && room != known.data()) BOOST_FAIL("the known room is not the claimed one");
    if (room == nullptr) return Went::Nowhere;
    Sent& sent = queues[side].emplace_back(Sent{static_cast<FrameTag>(dice()), ByteVector(sizeBytes)});
    for (std::byte& byte : sent.frame) byte = static_cast<std::byte>(dice());
    copyBytes(room, sent.frame);
    const bool holds = end.holds();
    const bool boxed = end.commit(sent.tag, sizeBytes, hold);
    if (holds && (boxed || held[side] == 0)) BOOST_FAIL("it follows no frame that is held");
    held[side] = hold && !boxed ? held[side] + 1 : 0;
    return boxed ? Went::InBox : Went::InRing;
  }

  /// Takes a frame if there is one, and leaves it in use until `finish`.
  void take(size_t side) {
    std::deque<Sent>& queue = queues[1 - side];
    const bool none = queue.size() == held[1 - side];
    if (!none && !ends[side].hasRecord()) BOOST_FAIL("a frame goes unnoticed");
    FrameTag tag = 0;
    Bytes frame;
    Found found = dice() % 2 == 0 ? ends[side].nextInRing(tag, frame) : Found::Nothing;
    if (found == Found::Nothing) found = ends[side].next(tag, frame);
    if (found != (none ? Found::Nothing : Found::Frame)) BOOST_FAIL("wrong outcome");
    if (none) return;
    if (tag != queue.front().tag) BOOST_FAIL("out of order");
    inUse[side].emplace_back(frame, std::move(queue.front().frame));
    queue.pop_front();
  }

  void finish(size_t side) {
    for (const auto& [frame, expected] : std::exchange(inUse[side], {}))
      if (ByteVector(frame.begin(), frame.end()) != expected) BOOST_FAIL("a frame changed while in use");
    ends[side].publish();
  }

  Found next(size_t side) {
    FrameTag tag = 0;
    Bytes frame;
    return ends[side].next(tag, frame);
  }

  std::array<std::deque<Sent>, 2> queues;
  std::array<size_t, 2> held{};  // At the end of each queue.
  std::array<std::vector<std::pair<Bytes, ByteVector>>, 2> inUse;
  std::mt19937_64 dice;
};
using Went = Dialogue::Went;

/// Runs `deed` just before the first access to a page, as if another process had chosen that moment.
class OnFirstTouch : Immovable {
 public:
  OnFirstTouch(MutableBytes page, std::function<void()> deed) : page_(page), deed_(std::move(deed)) {
    current_ = this;
    struct sigaction action {};
    action.sa_handler = [](int) {
      mprotect(current_->page_.data(), current_->page_.size(), PROT_READ | PROT_WRITE);
      current_->deed_();
    };
    action.sa_flags = static_cast<int>(SA_RESETHAND);
    BOOST_REQUIRE(sigaction(SIGSEGV, &action, &previous_) == 0);
    BOOST_REQUIRE(mprotect(page.data(), page.size(), PROT_NONE) == 0);
  }
  ~OnFirstTouch() { sigaction(SIGSEGV, &previous_, nullptr); }

 private:
  static inline OnFirstTouch* current_ = nullptr;
  MutableBytes page_;
  std::function<void()> deed_;
  struct sigaction previous_ {};
};

BOOST_AUTO_TEST_SUITE(duplex)

BOOST_AUTO_TEST_CASE(the_words_of_records_are_as_the_wire_format_gives_them) {
  Dialogue dialogue(256);
  const auto send = [&](size_t side, FrameTag tag, bool inBox) {
    dialogue.ends[side].preferBox(inBox);
    std::memset(dialogue.ends[side].claim(5), 0, 5);
    dialogue.ends[side].commit(tag, 5, false);
  };
  send(0, 0xabcd, true);
  send(0, 0x1234, false);
  BOOST_TEST(dialogue.from[0].boxes[0] == 0x0000abcd'0001'0005U);
  BOOST_TEST(dialogue.from[0].ring[0] == 0x00001234'1001'0005U);

  FrameTag tag = 0;
  Bytes frame;
  BOOST_TEST((dialogue.ends[1].next(tag, frame) == Found::Frame));
  dialogue.ends[1].publish();
  send(1, 7, false);
  BOOST_TEST(dialogue.from[1].ring[0] == 0x00000007'4001'0005U);
}

BOOST_AUTO_TEST_CASE(frames_keep_their_order_and_contents_whichever_way_they_go) {
  Dialogue dialogue(2048);
  auto& dice = dialogue.dice;
  std::array<int, 3> went{};
  for (int step = 0; step < 200'000; ++step) {
    const size_t side = dice() % 2;
    // The rings fill and empty by turns.
    if (dice() % 8 < (step / 128 % 4 == 0 ? 6U : 2U)) {
      const size_t sizeBytes = dice() % 300;
      const bool preferBox = dice() % 4 != 0;
      ++went[static_cast<size_t>(dialogue.write(side, sizeBytes, preferBox, dice() % 4 == 0))];
    } else {
      dialogue.take(side);
      if (dice() % 2 == 0) dialogue.finish(side);
    }
  }
  for (const int count : went) BOOST_TEST(count > 2000);
}

BOOST_AUTO_TEST_CASE(every_answer_finds_a_box_though_it_is_written_while_the_question_is_in_use) {
  Dialogue dialogue(2048);
  int boxed = 0;
  for (size_t turn = 0; turn < 100; ++turn) {
    dialogue.take(turn % 2);
    boxed += dialogue.write(turn % 2, Duplex::kMaxBoxedBytes, true) == Went::InBox ? 1 : 0;
    dialogue.finish(turn % 2);
  }
  BOOST_TEST(boxed == 100);
}

BOOST_AUTO_TEST_CASE(the_ring_takes_what_is_too_large_or_finds_no_free_box) {
  Dialogue dialogue(2048);
  BOOST_TEST((dialogue.write(0, Duplex::kMaxBoxedBytes + 1, true) == Went::InRing));
  BOOST_TEST((dialogue.write(0, 8, true) == Went::InBox));
  BOOST_TEST((dialogue.write(0, 8, true) == Went::InBox));
  BOOST_TEST((dialogue.write(0, 8, true) == Went::InRing));
  for (int frame = 0; frame < 4; ++frame) dialogue.take(1);
  dialogue.finish(1);
  BOOST_TEST((dialogue.write(0, 8, true) == Went::InRing), "the writer has not heard yet");
  dialogue.write(1, 8, false);
  dialogue.take(0);
  BOOST_TEST((dialogue.write(0, 8, true) == Went::InBox));
}

BOOST_AUTO_TEST_CASE(a_box_that_overflows_or_is_missing_is_corruption) {
  Dialogue overflowing(2048);
  overflowing.write(0, Duplex::kMaxBoxedBytes, true);
  ++overflowing.from[0].boxes[0];
  BOOST_TEST((overflowing.next(1) == Found::Corruption));

  Dialogue missing(2048);
  missing.write(0, 8, true);
  missing.write(0, 8, false);
  missing.from[0].boxes[0] = 0;
  BOOST_TEST((missing.next(1) == Found::Corruption));
}

BOOST_AUTO_TEST_CASE(the_words_are_as_the_wire_format_says) {
  test::DuplexPair pair(2048);
  const auto send = [&](size_t side, FrameTag tag, bool preferBox) {
    pair.ends[side].preferBox(preferBox);
    BOOST_REQUIRE(pair.ends[side].claim(16) != nullptr);
    pair.ends[side].commit(tag, 16, false);
  };
  send(0, 0xa1, true);
  send(0, 0xa2, true);
  send(0, 0xa3, false);
  BOOST_TEST(pair.from[0].boxes[0] == 0xa1'0001'0010U);
  BOOST_TEST(pair.from[0].boxes[32] == 0xa2'1001'0010U);
  BOOST_TEST(pair.from[0].ring[0] == 0xa3'2001'0010U);
  FrameTag tag = 0;
  Bytes frame;
  pair.ends[1].next(tag, frame);
  pair.ends[1].publish();
  send(1, 0xb1, false);
  BOOST_TEST(pair.from[1].ring[0] == 0xb1'4001'0010U);
}

BOOST_AUTO_TEST_CASE(frames_that_arrive_between_the_look_at_the_box_and_that_at_the_ring_keep_their_order) {
  for (const size_t touchedPage : {0, 1}) {
    for (const FrameTag boxed : {0, 1}) {
      auto mapping = Mapping::anonymous(4 * pageBytes());
      BOOST_REQUIRE(mapping.ok());
      const auto page = [&](size_t index) {
        return MutableBytes(mapping->data() + index * pageBytes(), pageBytes());
      };
      std::array<std::atomic<uint64_t>, 2> consumed{};
      const Duplex::Way there{page(0), consumed[0], page(1).first<2 * Duplex::kBoxBytes>()};
      const Duplex::Way back{page(2), consumed[1], page(3).first<2 * Duplex::kBoxBytes>()};
      Duplex writer(there, back);
      Duplex reader(back, there);
      const OnFirstTouch arrival(page(touchedPage), [&] {
        for (const FrameTag tag : {0, 1}) {
          writer.preferBox(tag == boxed);
          if (writer.claim(0) != nullptr) writer.commit(tag, 0, false);
        }
      });
      for (const FrameTag expected : {0, 1}) {
        FrameTag tag = 9;
        Bytes frame;
        BOOST_TEST((reader.next(tag, frame) == Found::Frame));
        BOOST_TEST(tag == expected);
      }
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
