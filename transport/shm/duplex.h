// One side's ends of a shared-memory link: a ring each way, and beside each ring two boxes for a dialogue.
//
// A ring puts every frame on fresh cache lines. Frames that take turns in two boxes reach the peer sooner.
// Every header carries two counts, modulo 4: the boxes that its writer filled before it, which gives the
// order of frames, and the boxes that its writer has finished with, which frees them.
#pragma once

#include <errand/transport/shm/ring.h>

namespace errand::detail {

class Duplex {
 public:
  using Found = RingReader::Found;
  static constexpr size_t kBoxBytes = 4 * kLineBytes;
  static constexpr size_t kMaxBoxedBytes = kBoxBytes - RingCursor::kHeaderBytes;

  /// The memory of one direction, which starts as zeros.
  struct Way {
    MutableBytes ring;
    std::atomic<uint64_t>& consumed;
    std::span<std::byte, 2 * kBoxBytes> boxes;
  };

  Duplex(const Way& out, const Way& in)
      : writer_(out.ring, out.consumed),
        reader_(in.ring, in.consumed),
        outBoxes_(out.boxes.data()),
        inBoxes_(in.boxes.data()) {}

  RingWriter& ring() { return writer_; }

  /// Has the next frame go in a box, if it fits and one is free. Not between `claim` and `commit`.
  void preferBox(bool prefer) { boxOpen_ = prefer && ((filled_ - freed_) & kCountMask) < 2; }
  void takeBoxLines() const { prefetchTwoLinesToWrite(outBox()); }

  /// These three are as in RingWriter. `commit` says whether the frame went in a box, which is never held.
  std::byte* claim(size_t sizeBytes) {
    return boxes(sizeBytes) ? outBox() + kHeaderBytes : writer_.claim(sizeBytes);
  }
  MutableBytes knownRoom() const {
    return boxOpen_ ? MutableBytes(outBox() + kHeaderBytes, kMaxBoxedBytes) : writer_.knownRoom();
  }
  [[gnu::always_inline]] bool commit(FrameTag tag, size_t sizeBytes, bool hold) {
    const bool boxed = boxes(sizeBytes);
    if (boxed) {
      writer_.release();
      RingCursor::wordAt(outBox()).store(uint64_t{tag} << 32 | marks() | kBoxStamp | sizeBytes,
                                         std::memory_order_release);
      ++filled_;
    } else {
      writer_.commit(tag, sizeBytes, hold, marks());
    }
    boxOpen_ = false;
    return boxed;
  }

  /// Whether a frame that is committed with `hold` is sure to follow one that is held.
  bool holds() const { return writer_.holds() && !boxOpen_; }

  bool hasRecord() const {
    __builtin_prefetch(inBox() + kLineBytes);
    return isDue(boxHeader()) || reader_.hasRecord();
  }

  /// Takes the next frame, which stays in place until `publish`.
  [[gnu::always_inline]] Found next(FrameTag& tag, Bytes& frame) {
    // The box is looked at first, so that whatever the ring got before it shows too.
    uint64_t box = boxHeader();
    const uint64_t header = reader_.peek();
    if (isNext(header)) return take(header, tag, frame);
    if (!isDue(box)) {
      if (header == 0) return Found::Nothing;
      if (box = boxHeader(); !isDue(box)) return Found::Corruption;
    }
    const size_t sizeBytes = box & RingCursor::kSizeMask;
    if (sizeBytes > kMaxBoxedBytes) [[unlikely]]
      return Found::Corruption;
    freed_ = finishedBefore(box);
    tag = static_cast<FrameTag>(box >> 32);
    frame = {inBox() + kHeaderBytes, sizeBytes};
    taken_ = (taken_ + 1) & kCountMask;
    return Found::Frame;
  }

  /// A quicker `next` for a run of frames in the ring. Where it finds nothing, `next` still may.
  [[gnu::always_inline]] Found nextInRing(FrameTag& tag, Bytes& frame) {
    const uint64_t header = reader_.peek();
    return isLikely(isNext(header)) ? take(header, tag, frame) : Found::Nothing;
  }

  /// As in RingReader. The peer hears of boxes with the next frame.
  bool publish() {
    finished_ = taken_;
    return reader_.publish();
  }

 private:
  static constexpr size_t kHeaderBytes = RingCursor::kHeaderBytes;
  static constexpr uint32_t kCountMask = 3;
  static constexpr int kFilledShift = RingCursor::kMarksShift;
  static constexpr int kFinishedShift = kFilledShift + 2;
  static constexpr uint32_t kBoxStamp = RingCursor::kFirstStamp;

  static uint32_t filledBefore(uint64_t header) { return header >> kFilledShift & kCountMask; }
  static uint32_t finishedBefore(uint64_t header) { return header >> kFinishedShift & kCountMask; }
  uint32_t marks() const { return (filled_ & kCountMask) << kFilledShift | finished_ << kFinishedShift; }
  bool boxes(size_t sizeBytes) const { return boxOpen_ && sizeBytes <= kMaxBoxedBytes; }
  std::byte* outBox() const { return outBoxes_ + filled_ % 2 * kBoxBytes; }
  std::byte* inBox() const { return inBoxes_ + taken_ % 2 * kBoxBytes; }
  uint64_t boxHeader() const { return RingCursor::wordAt(inBox()).load(std::memory_order_acquire); }
  bool isNext(uint64_t header) const { return header != 0 && filledBefore(header) == taken_; }
  [[gnu::always_inline]] Found take(uint64_t header, FrameTag& tag, Bytes& frame) {
    freed_ = finishedBefore(header);
    return reader_.take(header, tag, frame);
  }
  // What the box held last has a count that is two less.
  bool isDue(uint64_t box) const {
    return (box & (kCountMask << kFilledShift | RingCursor::kStampMask)) ==
           (taken_ << kFilledShift | kBoxStamp);
  }

  RingWriter writer_;
  RingReader reader_;
  std::byte* outBoxes_;
  std::byte* inBoxes_;
  // Of this side's boxes, and then of the peer's.
  uint32_t filled_ = 0;
  uint32_t freed_ = 0;
  uint32_t taken_ = 0;
  uint32_t finished_ = 0;
  bool boxOpen_ = false;
};

}  // namespace errand::detail
