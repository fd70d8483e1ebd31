// A ring of frames with one writer and one reader, in memory that the other side can corrupt at will.
//
// A record is a header word and a frame, rounded up to cache lines. The reader polls the header itself, so a
// small frame costs it no miss on an index. A header is valid when it carries the stamp of the current lap,
// and so nobody clears the ring: the writer only defaces an old word that would pass for the next header.
#pragma once

#include <errand/transport/link.h>

#include <atomic>

namespace errand::detail {

/// A place in a ring, as either end keeps it.
class RingCursor {
 public:
  /// The size is a power of two, of at least 256 bytes.
  explicit RingCursor(MutableBytes memory)
      : at_(memory.data()),
        end_(at_ + memory.size()),
        capacity_(memory.size()),
        maxFrameBytes_(std::min<size_t>(capacity_ / 4, 32 << 10) - kHeaderBytes) {}

  /// A quarter of the ring at most, so that a writer finds room once the reader has caught up.
  size_t maxFrameBytes() const { return maxFrameBytes_; }

 protected:
  static constexpr size_t kHeaderBytes = 8;
  // A header is, from the low bits up: the size (16 bits), the stamp (16) and the tag (32).
  static constexpr uint32_t kSizeMask = 0xffff;
  static constexpr uint32_t kStampMask = 0xffff0000;
  static constexpr uint32_t kFirstStamp = 0x10000;
  static constexpr uint32_t kSkipToStart = kSizeMask;

  static std::atomic_ref<uint64_t> wordAt(std::byte* at) {
    return std::atomic_ref(*reinterpret_cast<uint64_t*>(at));
  }
  static size_t recordBytes(size_t frameBytes) { return roundUp(kHeaderBytes + frameBytes, kLineBytes); }
  bool isOfThisLap(uint64_t header) const { return (header & kStampMask) == stamp_; }
  size_t bytesToEnd() const { return static_cast<size_t>(end_ - at_); }
  /// Counts bytes from the start of the first lap.
  uint64_t position() const { return (lap_ + 1) * capacity_ - bytesToEnd(); }

  void startNextLap() {
    at_ = end_ - capacity_;
    ++lap_;
    stamp_ += 2 * kFirstStamp;
  }

  std::byte* at_;
  std::byte* end_;
  uint32_t stamp_ = kFirstStamp;  // Odd, and so never zero, which is what fresh memory holds.
  size_t capacity_;
  size_t maxFrameBytes_;
  uint64_t lap_ = 0;
};

class RingWriter : public RingCursor {
 public:
  RingWriter(MutableBytes memory, const std::atomic<uint64_t>& consumed)
      : RingCursor(memory), roomBytes_(capacity_), consumed_(&consumed), limit_(capacity_) {}

  /// Room for a frame of at most `maxFrameBytes()`, or null.
  std::byte* claim(size_t sizeBytes) {
    if (recordBytes(sizeBytes) > roomBytes_ && !makeRoom(recordBytes(sizeBytes))) [[unlikely]]
      return nullptr;
    return at_ + kHeaderBytes;
  }

  void commit(FrameTag tag, size_t sizeBytes) {
    std::byte* const record = at_;
    std::byte* const next = at_ += recordBytes(sizeBytes);
    roomBytes_ -= recordBytes(sizeBytes);
    // The first word of the ring is a header on every lap, so it needs no defacing.
    if (next != end_ && isOfThisLap(wordAt(next).load(std::memory_order_relaxed))) [[unlikely]]
      wordAt(next).store(0, std::memory_order_relaxed);
    wordAt(record).store(uint64_t{tag} << 32 | stamp_ | sizeBytes, std::memory_order_release);
    // The reader had these lines last.
    if (roomBytes_ >= kWriteAheadBytes + 2 * kLineBytes) [[likely]]
      prefetchTwoLinesToWrite(next + kWriteAheadBytes);
  }

  /// What `claim` can give without looking at the reader's position.
  MutableBytes knownRoom() const {
    return roomBytes_ > 0 ? MutableBytes(at_ + kHeaderBytes, roomBytes_ - kHeaderBytes) : MutableBytes();
  }

  /// Whether the reader has made room since a claim failed.
  bool roomGrew() const { return consumed_->load(std::memory_order_acquire) + capacity_ != limit_; }

 private:
  static constexpr size_t kWriteAheadBytes = 8 * kLineBytes;

  [[gnu::noinline]] bool makeRoom(size_t neededBytes) {
    const bool wraps = neededBytes > bytesToEnd();
    const uint64_t reach = position() + (wraps ? bytesToEnd() : 0) + neededBytes;
    if (reach > limit_) limit_ = consumed_->load(std::memory_order_acquire) + capacity_;
    if (reach > limit_) return false;
    if (wraps) {
      if (at_ != end_) wordAt(at_).store(stamp_ | kSkipToStart, std::memory_order_release);
      startNextLap();
    }
    // Whole lines, whatever the reader says, since a record that starts in known room must fit it.
    roomBytes_ = std::min<uint64_t>(bytesToEnd(), limit_ - position()) / kLineBytes * kLineBytes;
    return true;
  }

  size_t roomBytes_;  // Known to be free, before the end.
  const std::atomic<uint64_t>* consumed_;
  uint64_t limit_;
};

class RingReader : public RingCursor {
 public:
  enum class Found { Nothing, Frame, Corruption };

  RingReader(MutableBytes memory, std::atomic<uint64_t>& consumed)
      : RingCursor(memory), consumed_(&consumed) {}

  bool hasRecord() const {
    // A frame's second line then travels with its first, and not after it.
    __builtin_prefetch(at_ + kLineBytes);
    return isOfThisLap(wordAt(at_).load(std::memory_order_acquire));
  }

  /// Takes the next frame, which stays in place until `publish`.
  [[gnu::always_inline]] Found next(FrameTag& tag, Bytes& frame) {
    uint64_t header = wordAt(at_).load(std::memory_order_acquire);
    if (static_cast<uint32_t>(header) == (stamp_ | kSkipToStart)) [[unlikely]] {
      unpublishedBytes_ += bytesToEnd();
      startNextLap();
      header = wordAt(at_).load(std::memory_order_acquire);
    }
    if (!isOfThisLap(header)) return Found::Nothing;
    const size_t sizeBytes = header & kSizeMask;
    if (sizeBytes > maxFrameBytes_ || recordBytes(sizeBytes) > bytesToEnd()) [[unlikely]]
      return Found::Corruption;
    tag = static_cast<FrameTag>(header >> 32);
    frame = {at_ + kHeaderBytes, sizeBytes};
    unpublishedBytes_ += recordBytes(sizeBytes);
    at_ += recordBytes(sizeBytes);
    if (at_ == end_) [[unlikely]]
      startNextLap();
    // The next header travels while this frame is handled.
    __builtin_prefetch(at_);
    return Found::Frame;
  }

  /// Gives the writer back what has been taken, if that is worth a cache line's journey, and says if it was.
  bool publish() {
    if (unpublishedBytes_ < capacity_ / 4) [[likely]]
      return false;
    unpublishedBytes_ = 0;
    consumed_->store(position(), std::memory_order_release);
    return true;
  }

 private:
  std::atomic<uint64_t>* consumed_;
  size_t unpublishedBytes_ = 0;
};

}  // namespace errand::detail
