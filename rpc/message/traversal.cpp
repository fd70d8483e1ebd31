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
  static constexpr unsigned kOfVoid = 0, kOfBytes = 2, kOfPointers = 6, kOfStructs = 7;

  Kind kind() const { return static_cast<Kind>(word & 3); }
  /// From the word after the pointer.
  int64_t offset() const { return static_cast<int32_t>(word) >> 2; }
  /// In the tag of a list of structs. Cap'n Proto ignores the top bit of the field.
  uint64_t taggedCount() const { return word >> 2 & 0x1fffffff; }

  bool isAdjacentStruct() const { return static_cast<uint32_t>(word) == 0; }
  uint64_t dataWords() const { return word >> 32 & 0xffff; }
  uint64_t pointers() const { return word >> 48; }

  unsigned elementKind() const { return word >> 32 & 7; }
  /// For a list of structs, this counts words.
  uint64_t elements() const { return word >> 35; }
  /// 0 for a list of voids, pointers or structs.
  uint64_t bitsOfLeafElement() const {
    static constexpr uint64_t kBits[] = {0, 1, 8, 16, 32, 64, 0, 0};
    return kBits[elementKind()];
  }
  uint64_t leafWords() const { return (elements() * bitsOfLeafElement() + 63) / 64; }
  bool isTextOrData() const { return (word & (7ULL << 32 | 3)) == (uint64_t{kOfBytes} << 32 | List); }

  bool isDoubleFar() const { return (word & 4) != 0; }
  uint64_t farPosition() const { return static_cast<uint32_t>(word) >> 3; }
  uint64_t farSegment() const { return word >> 32; }

  uint64_t word;
};

// Positions within a segment are in words.
WirePointer pointerAt(Bytes segment, uint64_t at) {
  WirePointer pointer{};
  std::memcpy(&pointer.word, segment.data() + at * kWordBytes, kWordBytes);
  return pointer;
}

/// Passes over null pointers and leaves (text, data and lists of numbers), and returns the position of the
/// first other pointer, or `end` or more. It charges each leaf to `wordsLeft`, and stops at one that exceeds
/// it.
[[gnu::always_inline]] inline uint64_t skipLeaves(Bytes segment, uint64_t at, uint64_t end, uint64_t stride,
                                                  uint64_t& wordsLeft) {
  for (; at < end; at += stride) {
    const WirePointer pointer = pointerAt(segment, at);
    uint64_t words = 0;
    if (pointer.isTextOrData()) [[likely]] {
      words = (pointer.elements() + 7) / 8;
    } else if (pointer.kind() == WirePointer::List && pointer.bitsOfLeafElement() != 0) {
      words = pointer.leafWords();
    } else if (pointer.word != 0) {
      break;
    }
    if (words > wordsLeft) [[unlikely]]
      break;
    wordsLeft -= words;
  }
  return at;
}

/// Objects that do not overlap never add up to more than the message, so each is charged to its size.
class Traversal {
 public:
  /// `wordsLeft` is what has not yet been charged of the first segment.
  Traversal(std::span<const Bytes> segments, uint64_t maxDepth, uint64_t wordsLeft)
      : segments_(segments), maxDepth_(maxDepth), wordsLeft_(wordsLeft) {
    for (const Bytes& segment : segments.subspan(1)) wordsLeft_ += segment.size() / kWordBytes;
  }

  /// Follows one pointer. It recurses no deeper than the option allows.
  [[gnu::noinline]] void follow(const Bytes& segment, uint64_t at, uint64_t depth) {
    const WirePointer pointer = pointerAt(segment, at);
    if (pointer.kind() == WirePointer::Far) [[unlikely]]
      return followFar(pointer, depth);
    visit(pointer, segment, at + 1 + pointer.offset(), depth);
  }

  /// Follows the pointer at `at`, and one every `stride` words from there up to `end`.
  [[gnu::always_inline]] void followEach(const Bytes& segment, uint64_t at, uint64_t end, uint64_t stride,
                                         uint64_t depth) {
    for (; at < end; at += stride) {
      // A local copy stays in a register.
      uint64_t wordsLeft = wordsLeft_;
      at = skipLeaves(segment, at, end, stride, wordsLeft);
      wordsLeft_ = wordsLeft;
      if (at < end) follow(segment, at, depth);
    }
  }

 private:
  static bool contains(Bytes segment, uint64_t start, uint64_t words) {
    const uint64_t size = segment.size() / kWordBytes;
    return start <= size && words <= size - start;
  }

  Bytes segmentOf(WirePointer far) const {
    return far.farSegment() < segments_.size() ? segments_[far.farSegment()] : Bytes();
  }

  [[gnu::noinline]] void followFar(WirePointer far, uint64_t depth) {
    const Bytes segment = segmentOf(far);
    const uint64_t at = far.farPosition();
    if (!contains(segment, at, far.isDoubleFar() ? 2 : 1)) return;
    const WirePointer pad = pointerAt(segment, at);
    if (far.isDoubleFar()) return visit(pointerAt(segment, at + 1), segmentOf(pad), pad.farPosition(), depth);
    visit(pad, segment, at + 1 + pad.offset(), depth);
  }

  /// `start` is the position of the object that the pointer describes.
  [[gnu::always_inline]] void visit(WirePointer pointer, const Bytes& segment, uint64_t start,
                                    uint64_t depth) {
    if (pointer.kind() == WirePointer::Struct) {
      const uint64_t words = pointer.dataWords() + pointer.pointers();
      if (charge(segment, start, words))
        followEach(segment, start + pointer.dataWords(), start + words, 1, deeper(depth));
    } else if (pointer.kind() != WirePointer::List) {
      return;
    } else if (pointer.elementKind() == WirePointer::kOfStructs) {
      if (charge(segment, start, 1 + pointer.elements()))
        visitStructs(segment, start, pointer.elements(), deeper(depth));
    } else if (pointer.elementKind() == WirePointer::kOfPointers) {
      if (charge(segment, start, pointer.elements()))
        followEach(segment, start, start + pointer.elements(), 1, deeper(depth));
    } else if (pointer.elementKind() == WirePointer::kOfVoid) {
      countEmpty(pointer.elements());
    } else {
      charge(segment, start, pointer.leafWords());
    }
  }

  [[gnu::always_inline]] void visitStructs(const Bytes& segment, uint64_t tagAt, uint64_t words,
                                           uint64_t depth) {
    const WirePointer tag = pointerAt(segment, tagAt);
    const uint64_t step = tag.dataWords() + tag.pointers();
    if (step == 0) return countEmpty(tag.taggedCount());
    if (tag.pointers() == 0 || step * tag.taggedCount() > words) return;
    const uint64_t first = tagAt + 1 + tag.dataWords(), end = tagAt + 1 + step * tag.taggedCount();
    if (tag.pointers() == 1) return followEach(segment, first, end, step, depth);
    for (uint64_t at = first; at < end; at += step) followEach(segment, at, at + tag.pointers(), 1, depth);
  }

  uint64_t deeper(uint64_t depth) const {
    if (depth == maxDepth_) refuseDepth();
    return depth + 1;
  }

  /// False if the object lies outside its segment.
  [[gnu::always_inline]] bool charge(Bytes segment, uint64_t start, uint64_t words) {
    if (!contains(segment, start, words)) return false;
    if (words > wordsLeft_) refuseAmplifier();
    wordsLeft_ -= words;
    return true;
  }

  void countEmpty(uint64_t elements) {
    if ((emptyElements_ += elements) > kMaxEmptyElements) refuseAmplifier();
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
  uint64_t wordsLeft_;
  uint64_t emptyElements_ = 0;
};

[[gnu::noinline]] void traverseFromRoot(std::span<const Bytes> segments, uint64_t maxDepth) {
  Traversal(segments, maxDepth, segments[0].size() / kWordBytes).follow(segments[0], 0, 0);
}

/// Goes on from the root struct's pointer at `at`, which is not a leaf.
[[gnu::noinline]] void traverseRest(std::span<const Bytes> segments, uint64_t maxDepth, uint64_t wordsLeft,
                                    uint64_t at, uint64_t end) {
  Traversal traversal(segments, maxDepth, wordsLeft);
  traversal.follow(segments[0], at, 1);
  traversal.followEach(segments[0], at + 1, end, 1, 1);
}

}  // namespace

// Nearly every message starts with its root struct, and many have only leaves below that.
[[gnu::hot]] void checkTraversal(std::span<const Bytes> segments, uint64_t maxDepth) {
  const Bytes first = segments[0];
  const WirePointer root = pointerAt(first, 0);
  const uint64_t end = 1 + root.dataWords() + root.pointers();
  if (!root.isAdjacentStruct() || end > first.size() / kWordBytes) [[unlikely]]
    return traverseFromRoot(segments, maxDepth);
  uint64_t wordsLeft = first.size() / kWordBytes - end;
  const uint64_t at = skipLeaves(first, 1 + root.dataWords(), end, 1, wordsLeft);
  if (at < end) traverseRest(segments, maxDepth, wordsLeft, at, end);
}

}  // namespace errand::detail
