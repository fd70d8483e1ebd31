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

WirePointer pointerAt(const std::byte* address) {
  WirePointer pointer{};
  std::memcpy(&pointer.word, address, kWordBytes);
  return pointer;
}

/// Passes over null pointers and leaves (text, data and lists of numbers), and returns the first other
/// pointer or `end`. It charges each leaf to `wordsLeft`, and stops at one that is larger than that.
[[gnu::always_inline]] inline const std::byte* skipLeaves(const std::byte* at, const std::byte* end,
                                                          uint64_t& wordsLeft) {
  for (; at != end; at += kWordBytes) {
    const WirePointer pointer = pointerAt(at);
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

/// Whether a segment starts with a root struct that has only leaves, which fit the rest of the segment.
[[gnu::always_inline]] inline bool isFlat(Bytes segment) {
  const WirePointer root = pointerAt(segment.data());
  const uint64_t rootWords = 1 + root.dataWords() + root.pointers();
  if (static_cast<uint32_t>(root.word) != 0 || rootWords > segment.size() / kWordBytes) return false;
  uint64_t wordsLeft = segment.size() / kWordBytes - rootWords;
  const std::byte* end = segment.data() + rootWords * kWordBytes;
  return skipLeaves(end - root.pointers() * kWordBytes, end, wordsLeft) == end;
}

/// Objects that do not overlap never add up to more than the message, so each is charged to its size.
class Traversal {
 public:
  Traversal(std::span<const Bytes> segments, uint64_t maxDepth) : segments_(segments), maxDepth_(maxDepth) {
    for (const Bytes& segment : segments) wordsLeft_ += segment.size() / kWordBytes;
  }

  /// Follows the pointer at `address`, which is in `segment`. It recurses no deeper than the option allows.
  void follow(const Bytes& segment, const std::byte* address, uint64_t depth) {
    const WirePointer pointer = pointerAt(address);
    if (pointer.kind() == WirePointer::Far) [[unlikely]]
      return followFar(pointer, depth);
    visit(pointer, segment, static_cast<size_t>(address - segment.data()) / kWordBytes + 1 + pointer.offset(),
          depth);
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
    const WirePointer pad = pointerAt(&segment[at * kWordBytes]);
    if (!far.isDoubleFar()) return visit(pad, segment, at + 1 + pad.offset(), depth);
    visit(pointerAt(&segment[(at + 1) * kWordBytes]), segmentOf(pad), pad.farPosition(), depth);
  }

  /// `start` is the position of the object in the segment, in words.
  [[gnu::always_inline]] void visit(WirePointer pointer, const Bytes& segment, uint64_t start,
                                    uint64_t depth) {
    // Every object with pointers is taken as an array of structs.
    uint64_t count = 1, dataWords = 0, pointers = 0;
    if (pointer.kind() == WirePointer::Struct) {
      dataWords = pointer.dataWords();
      pointers = pointer.pointers();
      if (!charge(segment, start, dataWords + pointers)) return;
    } else if (pointer.kind() != WirePointer::List) {
      return;
    } else if (pointer.elementKind() == WirePointer::kOfStructs) {
      if (!charge(segment, start, 1 + pointer.elements())) return;
      const WirePointer tag = pointerAt(&segment[start++ * kWordBytes]);
      count = tag.taggedCount();
      dataWords = tag.dataWords();
      pointers = tag.pointers();
      if (dataWords + pointers == 0) countEmpty(count);
      if ((dataWords + pointers) * count > pointer.elements()) return;
    } else if (pointer.elementKind() == WirePointer::kOfPointers) {
      pointers = pointer.elements();
      if (!charge(segment, start, pointers)) return;
    } else {
      if (pointer.elementKind() == WirePointer::kOfVoid) countEmpty(pointer.elements());
      charge(segment, start, pointer.leafWords());
      return;
    }
    if (depth == maxDepth_) refuseDepth();
    if (pointers == 0) return;

    // A local copy stays in a register.
    uint64_t wordsLeft = wordsLeft_;
    for (const std::byte* at = segment.data() + start * kWordBytes; count > 0; --count) {
      at += dataWords * kWordBytes;
      const std::byte* end = at + pointers * kWordBytes;
      for (; (at = skipLeaves(at, end, wordsLeft)) != end; at += kWordBytes) {
        wordsLeft_ = wordsLeft;
        follow(segment, at, depth + 1);
        wordsLeft = wordsLeft_;
      }
    }
    wordsLeft_ = wordsLeft;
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
  uint64_t wordsLeft_ = 0;
  uint64_t emptyElements_ = 0;
};

[[gnu::noinline]] void traverseAll(std::span<const Bytes> segments, uint64_t maxDepth) {
  Traversal(segments, maxDepth).follow(segments[0], segments[0].data(), 0);
}

}  // namespace

[[gnu::hot]] void checkTraversal(std::span<const Bytes> segments, uint64_t maxDepth) {
  if (!isFlat(segments[0])) traverseAll(segments, maxDepth);
}

}  // namespace errand::detail
