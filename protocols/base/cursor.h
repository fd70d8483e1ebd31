#pragma once

#include <errand/protocols/data.h>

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

  /// Whether the data lies in host memory, in pieces that are large enough to be read remotely one by one.
  static bool suitsRemoteAccess(const Data& data);

  uint64_t offset() const { return offset_; }
  uint64_t left() const { return data_.size() - offset_; }
  /// The memory from here to the end of the current piece. Empty for a callback, and at the end.
  Span piece() const { return piece_; }
  /// The same, but empty unless the CPU may touch it.
  Span here() const { return data_.kind_ == nullptr ? piece_ : Span(); }
  /// Null unless it is a callback.
  Streamer* streamer() const {
    return data_.form_ == Data::Form::Streamed ? static_cast<Streamer*>(const_cast<void*>(data_.data_))
                                               : nullptr;
  }

  /// These take at most `left()` bytes.
  void skip(uint64_t sizeBytes);
  Status copy(Opposite other);

 private:
  Data data_;
  uint64_t offset_ = 0;
  size_t nextPiece_ = 0;
  Span piece_;
};

using SourceCursor = Cursor<Bytes, Packer>;
using DestinationCursor = Cursor<MutableBytes, Unpacker>;
extern template class Cursor<Bytes, Packer>;
extern template class Cursor<MutableBytes, Unpacker>;

}  // namespace errand::detail
