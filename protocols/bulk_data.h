// Where the bytes of a bulk field come from, and where they go. docs/bulk.md describes them.
#pragma once

#include <errand/protocols/data.h>
#include <errand/protocols/memory_kind.h>
#include <errand/transport/memory/file.h>
#include <errand/transport/memory/page_pool.h>

#include <optional>
#include <ranges>
#include <vector>

namespace errand {

/// The most pieces in one list, and the most ranges in one fetch.
inline constexpr size_t kMaxBulkPieces = 65536;

/// A part of a bulk field.
struct ByteRange {
  uint64_t offset = 0;
  uint64_t sizeBytes = 0;
};

namespace detail {

class Gate;
class Loop;
class PayloadSource;

/// One run of bytes: pieces of memory, a range of a file, or a field that is arriving.
struct BulkData {
  BulkData() = default;
  explicit BulkData(const FileRange& range);
  /// Copies the list, and borrows the memory.
  explicit BulkData(const Source& memory);
  explicit BulkData(const Destination& memory);

  void add(Bytes piece) { add(piece, nullptr, nullptr); }
  void add(const Buffer& piece) { add(piece.bytes(), piece.kind(), &BufferAccess::owner(piece)); }
  void add(const SharedBuffer& piece) { add(piece.bytes(), piece.kind(), &BufferAccess::owner(piece)); }
  template <class List>
  void addAll(const List& list) {
    for (const auto& piece : list) add(piece);
  }
  /// Null unless it is memory of such a kind.
  DeviceKind* device() const { return kind != nullptr ? kind->asDevice() : nullptr; }
  /// The same without what lies after its first bytes.
  BulkData first(uint64_t keptBytes) const;

  std::vector<Bytes> pieces;  ///< None is empty.
  std::vector<std::shared_ptr<const void>> owners;
  MemoryKind* kind = nullptr;
  std::optional<FileRange> file;
  std::shared_ptr<PayloadSource> upstream;
  /// Says how much of it may be used yet. Null is all.
  std::shared_ptr<Gate> gate;
  /// The only one that may use it, if it is arriving there.
  const Loop* loop = nullptr;
  uint64_t sizeBytes = 0;
  /// Whether some of the memory has no owner here.
  bool lent = false;
  /// Whether its bytes come from the parameters of a call that is under way.
  bool relayed = false;
  /// What is wrong with it, which fails its use.
  Status status;

 private:
  void add(Bytes piece, MemoryKind* pieceKind, const std::shared_ptr<const void>* owner);
};

template <class List, class Piece>
concept ListOf =
    std::ranges::input_range<const List> && std::is_same_v<std::ranges::range_value_t<List>, Piece>;

/// A list of spans. A list of containers is not one, since a temporary would free them.
template <class List, class Span>
concept ListOfSpans =
    std::ranges::input_range<const List> && std::ranges::borrowed_range<std::ranges::range_value_t<List>> &&
    std::is_convertible_v<std::ranges::range_value_t<List>, Span>;

}  // namespace detail

/// What `attach` takes besides one span or one SharedBuffer. The pieces of a list follow one another in the
/// field. The list is copied, so it may be a temporary.
class BulkSource {
 public:
  /// The memory is lent.
  template <detail::ListOfSpans<Bytes> List>
  BulkSource(const List& pieces) {
    data_.addAll(pieces);
  }
  /// The same for memory of any kind: `Source(pieces, kind)`.
  BulkSource(const Source& memory) : data_(memory) {}
  /// The same, but the call shares `owner`, which keeps the memory valid and unchanged.
  BulkSource(const Source& memory, std::shared_ptr<const void> owner);
  /// The call shares ownership of the pieces.
  template <detail::ListOf<SharedBuffer> List>
  BulkSource(const List& pieces) {
    data_.addAll(pieces);
  }
  BulkSource(std::vector<Buffer>&& pieces) { data_.addAll(std::exchange(pieces, {})); }
  BulkSource(const FileRange& range) : data_(range) {}
  explicit BulkSource(detail::BulkData data) : data_(std::move(data)) {}

  /// Says what kind of memory it is, in place of what its buffers say: `cuda->after(stream)`, for example.
  BulkSource in(MemoryKind& kind) && {
    data_.kind = &kind;
    return std::move(*this);
  }

  uint64_t size() const { return data_.sizeBytes; }
  detail::BulkData take() && { return std::move(data_); }

 private:
  detail::BulkData data_;
};

/// What `readInto` and `receiveInto` take. The pieces of a list are filled one after
/// another, however the sender cut its own, and must not overlap. The list is copied.
class BulkDestination {
 public:
  /// The memory is lent.
  BulkDestination(MutableBytes bytes) { data_.add(bytes); }
  template <detail::ListOfSpans<MutableBytes> List>
  BulkDestination(const List& pieces) {
    data_.addAll(pieces);
  }
  /// The same for memory of any kind: `Destination(pieces, kind)`.
  BulkDestination(const Destination& memory) : data_(memory) {}
  /// The transfer shares ownership of Buffers, and knows their kind.
  BulkDestination(const Buffer& buffer) { data_.add(buffer); }
  template <detail::ListOf<Buffer> List>
  BulkDestination(const List& pieces) {
    data_.addAll(pieces);
  }
  BulkDestination(const FileRange& range) : data_(range) {}

  /// As `BulkSource::in`.
  BulkDestination in(MemoryKind& kind) && {
    data_.kind = &kind;
    return std::move(*this);
  }

  uint64_t size() const { return data_.sizeBytes; }
  detail::BulkData take() && { return std::move(data_); }

 private:
  detail::BulkData data_;
};

}  // namespace errand
