#pragma once

#include <errand/protocols/data.h>

#include <algorithm>

namespace errand::detail {

/// A position in a Source or a Destination that only moves forward.
template <class Span, class Streamer>
class Cursor {
 public:
  using Data = Layout<Span, Streamer>;
  /// The other side of a copy.
  using Opposite = std::conditional_t<std::is_same_v<Span, Bytes>, MutableBytes, Bytes>;

  Cursor() = default;
  explicit Cursor(const Data& data);

  /// Whether the data lies in memory, in pieces that are large enough to be read remotely one by one.
  static bool suitsRemoteAccess(const Data& data);

  uint64_t offset() const { return offset_; }
  uint64_t left() const { return data_.size() - offset_; }
  /// The memory from here to the end of the current piece. Empty for a callback, and at the end.
  Span here() const { return here_; }

  /// These take at most `left()` bytes.
  void skip(uint64_t sizeBytes);
  Status copy(Opposite other);
  /// What lies in memory is copied by `move(own, other)`, given spans of one size.
  template <class Move>
  Status copy(Opposite other, Move move) {
    if (data_.kind_ == Data::Kind::Streamed && !other.empty()) return callStreamer(other);
    while (!other.empty()) {
      const size_t part = std::min(other.size(), here_.size());
      move(here_.first(part), other.first(part));
      other = other.subspan(part);
      skip(part);
    }
    return {};
  }

 private:
  Status callStreamer(Opposite other);

  Data data_;
  uint64_t offset_ = 0;
  size_t nextPiece_ = 0;
  Span here_;
};

using SourceCursor = Cursor<Bytes, Packer>;
using DestinationCursor = Cursor<MutableBytes, Unpacker>;
extern template class Cursor<Bytes, Packer>;
extern template class Cursor<MutableBytes, Unpacker>;

}  // namespace errand::detail
