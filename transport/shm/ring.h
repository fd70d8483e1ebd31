// A ring of frames with one writer and one reader, in memory that the other side can corrupt at will.
//
// A record is a header word and a frame, rounded up to cache lines. The reader polls the header itself, so a
// small frame costs it no miss on an index. A header is valid when it carries the stamp of the current lap,
// and so nobody clears the ring: the writer only defaces an old word that would pass for the next header.
#pragma once

#include <errand/transport/link.h>

#include <atomic>

namespace errand::detail {

class RingGeometry {
 public:
  /// The size is a power of two, of at least 256 bytes.
  explicit RingGeometry(MutableBytes memory)
      : base_(memory.data()), capacity_(memory.size()), lapShift_(std::countr_zero(memory.size())) {}

  /// A quarter of the ring at most, so that a writer finds room once the reader has caught up.
  size_t maxFrameBytes() const { return std::min<size_t>(capacity_ / 4, 32 << 10) - kHeaderBytes; }

 protected:
  static constexpr size_t kHeaderBytes = 8;
  static constexpr size_t kLineBytes = 64;
  // A header is, from the low bits up: the size (16 bits), the stamp (16), the tag (32).
  static constexpr uint64_t kSizeMask = 0xffff;
  static constexpr uint64_t kStampMask = 0xffff0000;
  static constexpr uint64_t kSkipToStart = kSizeMask;

  static size_t recordBytes(size_t frameBytes) { return roundUp(kHeaderBytes + frameBytes, kLineBytes); }
  size_t offsetOf(uint64_t position) const { return position & (capacity_ - 1); }
  std::byte* at(uint64_t position) const { return base_ + offsetOf(position); }
  /// Never zero, which is what fresh memory holds.
  uint64_t stampAt(uint64_t position) const {
    return (((position >> lapShift_) << 17) | 0x10000) & kStampMask;
  }
  std::atomic_ref<uint64_t> wordAt(uint64_t position) const {
    return std::atomic_ref(*reinterpret_cast<uint64_t*>(at(position)));
  }

  std::byte* base_;
  size_t capacity_;
  int lapShift_;
};

class RingWriter : public RingGeometry {
 public:
  RingWriter(MutableBytes memory, const std::atomic<uint64_t>& consumed)
      : RingGeometry(memory), consumed_(&consumed), limit_(capacity_) {}

  /// Room for a frame of at most `maxFrameBytes()`, or null.
  std::byte* claim(size_t sizeBytes) {
    const size_t needed = recordBytes(sizeBytes);
    const size_t toEnd = capacity_ - offsetOf(head_);
    if (needed > toEnd) [[unlikely]] {
      if (!reach(head_ + toEnd + needed)) return nullptr;
      wordAt(head_).store(stampAt(head_) | kSkipToStart, std::memory_order_release);
      head_ += toEnd;
    }
    return reach(head_ + needed) ? at(head_) + kHeaderBytes : nullptr;
  }

  void commit(FrameTag tag, size_t sizeBytes) {
    const uint64_t next = head_ + recordBytes(sizeBytes);
    if ((wordAt(next).load(std::memory_order_relaxed) & kStampMask) == stampAt(next)) [[unlikely]] {
      wordAt(next).store(0, std::memory_order_relaxed);
    }
    wordAt(head_).store(uint64_t{tag} << 32 | stampAt(head_) | sizeBytes, std::memory_order_release);
    head_ = next;
    // Takes the lines of the records to come out of the reader's cache while nobody waits for them.
    if (next + kWriteAheadBytes + 2 * kLineBytes <= limit_) {
      prefetchToWrite(at(next + kWriteAheadBytes));
      prefetchToWrite(at(next + kWriteAheadBytes + kLineBytes));
    }
  }

  /// Whether the reader has made room since a claim failed.
  bool roomGrew() const { return consumed_->load(std::memory_order_acquire) + capacity_ != limit_; }

 private:
  static constexpr size_t kWriteAheadBytes = 8 * kLineBytes;

  static void prefetchToWrite(const std::byte* line) {
#if defined(__x86_64__)
    // The builtin asks only to read, unless the whole build targets a newer CPU.
    __asm__ volatile("prefetchw %0" : : "m"(*line));
#else
    __builtin_prefetch(line, 1);
#endif
  }

  bool reach(uint64_t position) {
    if (position > limit_) [[unlikely]]
      limit_ = consumed_->load(std::memory_order_acquire) + capacity_;
    return position <= limit_;
  }

  const std::atomic<uint64_t>* consumed_;
  uint64_t head_ = 0;
  uint64_t limit_;
};

class RingReader : public RingGeometry {
 public:
  enum class Found { Nothing, Frame, Corruption };

  RingReader(MutableBytes memory, std::atomic<uint64_t>& consumed)
      : RingGeometry(memory), consumed_(&consumed) {}

  bool hasRecord() const {
    return (wordAt(tail_).load(std::memory_order_acquire) & kStampMask) == stampAt(tail_);
  }

  /// Takes the next frame, which stays in place until `publish`.
  Found next(FrameTag& tag, Bytes& frame) {
    uint64_t header = wordAt(tail_).load(std::memory_order_acquire);
    if ((header & (kStampMask | kSizeMask)) == (stampAt(tail_) | kSkipToStart)) [[unlikely]] {
      tail_ += capacity_ - offsetOf(tail_);
      header = wordAt(tail_).load(std::memory_order_acquire);
    }
    if ((header & kStampMask) != stampAt(tail_)) return Found::Nothing;
    const size_t sizeBytes = header & kSizeMask;
    if (sizeBytes > maxFrameBytes() || recordBytes(sizeBytes) > capacity_ - offsetOf(tail_))
      return Found::Corruption;
    tag = static_cast<FrameTag>(header >> 32);
    frame = {at(tail_) + kHeaderBytes, sizeBytes};
    // The frame's second line and the next header travel while the first is handled.
    __builtin_prefetch(at(tail_ + kLineBytes));
    tail_ += recordBytes(sizeBytes);
    __builtin_prefetch(at(tail_));
    return Found::Frame;
  }

  /// Gives the writer back what has been taken, if that is worth a cache line's journey, and says if it was.
  bool publish() {
    if (tail_ - published_ < capacity_ / 4) return false;
    consumed_->store(published_ = tail_, std::memory_order_release);
    return true;
  }

 private:
  std::atomic<uint64_t>* consumed_;
  uint64_t tail_ = 0;
  uint64_t published_ = 0;
};

}  // namespace errand::detail
