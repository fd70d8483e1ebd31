#include <errand/rpc/message/traversal.h>

#include <errand/rpc/message/message_shape.h>
#include <errand/transport/base/text.h>

#include <cstring>

namespace errand::detail {
namespace {

// As many as Cap'n Proto's default limit allows.
constexpr uint64_t kMaxEmptyElements = 8 << 20;

/// One word of Cap'n Proto's encoding.
struct WirePointer {
  enum Kind : uint8_t { Struct, List, Far, Capability };
  static constexpr unsigned kOfVoid = 0, kOfPointers = 6, kOfStructs = 7;

  Kind kind() const { return static_cast<Kind>(word & 3); }
  /// From the word after the pointer.
  int64_t offset() const { return static_cast<int32_t>(word) >> 2; }
  /// In the tag of a list of structs. Cap'n Proto ignores the top bit of the field.
  uint64_t taggedCount() const { return word >> 2 & 0x1fffffff; }

  uint64_t dataWords() const { return word >> 32 & 0xffff; }
  uint64_t pointers() const { return word >> 48; }

  unsigned elementKind() const { return word >> 32 & 7; }
  /// For a list of structs, this counts words.
  uint64_t elements() const { return word >> 35; }

  bool isDoubleFar() const { return (word & 4) != 0; }
  uint64_t farPosition() const { return static_cast<uint32_t>(word) >> 3; }
  uint64_t farSegment() const { return word >> 32; }

  uint64_t word;
};

class Traversal {
 public:
  Traversal(std::span<const Bytes> segments, uint64_t maxDepth) : segments_(segments), maxDepth_(maxDepth) {
    for (const Bytes segment : segments) wordsLeft_ += segment.size() / kWordBytes;
  }

  /// Follows `count` pointers that lie from `at` on. It recurses no deeper than the option allows.
  void follow(Bytes segment, uint64_t at, uint64_t count, uint64_t depth) {
    for (const uint64_t end = at + count; at < end; ++at) {
      const WirePointer pointer = pointerAt(segment, at);
      if (pointer.kind() == WirePointer::Far) [[unlikely]] {
        followFar(pointer, depth);
      } else if (pointer.word != 0) {
        visit(pointer, segment, at + 1 + pointer.offset(), depth);
      }
    }
  }

 private:
  static WirePointer pointerAt(Bytes segment, uint64_t at) {
    WirePointer pointer{};
    std::memcpy(&pointer.word, segment.data() + at * kWordBytes, kWordBytes);
    return pointer;
  }

  static bool holds(Bytes segment, uint64_t start, uint64_t words) {
    const uint64_t size = segment.size() / kWordBytes;
    return start <= size && words <= size - start;
  }

  Bytes segmentOf(WirePointer far) const {
    return far.farSegment() < segments_.size() ? segments_[far.farSegment()] : Bytes();
  }

  [[gnu::noinline]] void followFar(WirePointer far, uint64_t depth) {
    const Bytes segment = segmentOf(far);
    const uint64_t at = far.farPosition();
    if (!holds(segment, at, far.isDoubleFar() ? 2 : 1)) return;
    const WirePointer pad = pointerAt(segment, at);
    if (far.isDoubleFar()) return visit(pointerAt(segment, at + 1), segmentOf(pad), pad.farPosition(), depth);
    visit(pad, segment, at + 1 + pad.offset(), depth);
  }

  [[gnu::always_inline]] void visit(WirePointer pointer, Bytes segment, uint64_t start, uint64_t depth) {
    if (pointer.kind() == WirePointer::Struct) {
      if (!claim(segment, start, pointer.dataWords() + pointer.pointers())) return;
      follow(segment, start + pointer.dataWords(), pointer.pointers(), deeper(depth));
    } else if (pointer.kind() != WirePointer::List) {
      return;
    } else if (pointer.elementKind() == WirePointer::kOfStructs) {
      if (claim(segment, start, 1 + pointer.elements()))
        visitStructs(segment, start, pointer.elements(), deeper(depth));
    } else if (pointer.elementKind() == WirePointer::kOfVoid) {
      countEmpty(pointer.elements());
    } else {
      constexpr static uint8_t kBits[] = {0, 1, 8, 16, 32, 64, 64};
      if (claim(segment, start, (pointer.elements() * kBits[pointer.elementKind()] + 63) / 64) &&
          pointer.elementKind() == WirePointer::kOfPointers)
        follow(segment, start, pointer.elements(), deeper(depth));
    }
  }

  [[gnu::noinline]] void visitStructs(Bytes segment, uint64_t tagAt, uint64_t words, uint64_t depth) {
    const WirePointer tag = pointerAt(segment, tagAt);
    const uint64_t step = tag.dataWords() + tag.pointers();
    if (step == 0) return countEmpty(tag.taggedCount());
    if (tag.pointers() == 0 || step * tag.taggedCount() > words) return;
    for (uint64_t i = 0; i < tag.taggedCount(); ++i)
      follow(segment, tagAt + 1 + i * step + tag.dataWords(), tag.pointers(), depth);
  }

  /// False if the object lies outside its segment. Objects that do not overlap never add up to more than the
  /// message.
  bool claim(Bytes segment, uint64_t start, uint64_t words) {
    if (!holds(segment, start, words)) return false;
    if (words > wordsLeft_) refuseAmplifier();
    wordsLeft_ -= words;
    return true;
  }

  void countEmpty(uint64_t elements) {
    if ((emptyElements_ += elements) > kMaxEmptyElements) refuseAmplifier();
  }

  uint64_t deeper(uint64_t depth) const {
    if (depth == maxDepth_) refuseDepth();
    return depth + 1;
  }

  [[noreturn, gnu::cold, gnu::noinline]] static void refuseAmplifier() {
    raise(Error(ErrorCode::Protocol,
                "the message is built to amplify reads: its pointers lead to more than it holds"));
  }

  [[noreturn, gnu::cold, gnu::noinline]] void refuseDepth() const {
    raise(Error(ErrorCode::TooLarge,
                concat("the message nests deeper than maxNestingDepth (", maxDepth_, ")")));
  }

  const std::span<const Bytes> segments_;
  const uint64_t maxDepth_;
  uint64_t wordsLeft_ = 0;
  uint64_t emptyElements_ = 0;
};

}  // namespace

[[gnu::hot]] void checkTraversal(std::span<const Bytes> segments, uint64_t maxDepth) {
  Traversal(segments, maxDepth).follow(segments[0], 0, 1, 0);
}

}  // namespace errand::detail
