// Where the bytes of a message come from, how they travel, and where they go.
#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/types.h>

namespace errand {

class MemoryKind;

enum class Protocol : uint8_t {
  Auto,        ///< By size, datatype and link.
  Eager,       ///< The payload follows the header unasked.
  Rendezvous,  ///< The payload moves once the receiver has said where to.
};

/// Produces a payload piece by piece, in rising order of offset. It must not call into Errand.
class Packer {
 public:
  /// Fills all of `into`. An error, or an exception, fails the send.
  virtual Status pack(uint64_t offset, MutableBytes into) = 0;

 protected:
  ~Packer() = default;
};

/// Consumes a payload piece by piece, in rising order of offset. It must not call into Errand.
class Unpacker {
 public:
  /// `piece` is lent for the call. An error, or an exception, fails the receive.
  virtual Status unpack(uint64_t offset, Bytes piece) = 0;

 protected:
  ~Unpacker() = default;
};

namespace detail {
template <class Span, class Streamer>
class Cursor;

template <class Range, class Span>
concept BorrowedAs = std::ranges::borrowed_range<Range> &&
    (std::is_convertible_v<Range, Span> || std::is_convertible_v<Range, std::span<const Span>>);
}  // namespace detail

/// One span, a list of spans, or a callback. It owns nothing: all that it names must outlast the operation.
template <class Span, class Streamer>
class Layout {
 public:
  Layout() = default;
  Layout(Span bytes) : data_(bytes.data()), sizeBytes_(bytes.size()) {}
  Layout(std::span<const Span> pieces) : data_(pieces.data()), pieces_(pieces.size()), form_(Form::List) {
    for (const Span& piece : pieces) sizeBytes_ += piece.size();
  }
  /// Any container or span that converts to one of the above, unless it is a temporary that owns its items.
  template <detail::BorrowedAs<Span> Range>
  Layout(Range&& range)  // NOLINT(bugprone-forwarding-reference-overload): a Layout is no range.
      : Layout(std::conditional_t<std::is_convertible_v<Range, Span>, Span, std::span<const Span>>(range)) {}
  Layout(Streamer& streamer, uint64_t sizeBytes)
      : data_(&streamer), sizeBytes_(sizeBytes), form_(Form::Streamed) {}
  /// Spans that lie in memory of this kind. A callback stays as it is.
  Layout(const Layout& spans, MemoryKind& kind) : Layout(spans) {
    if (form_ == Form::Streamed) return;
    kind_ = &kind;
    if (form_ == Form::HostSpan) form_ = Form::KindSpan;
  }

  uint64_t size() const { return sizeBytes_; }
  /// Null is host memory.
  MemoryKind* kind() const { return kind_; }
  /// Whether it is one span of host memory.
  bool isContiguous() const { return form_ == Form::HostSpan; }
  /// Only if it is contiguous.
  Span bytes() const { return {static_cast<typename Span::pointer>(const_cast<void*>(data_)), sizeBytes_}; }

 private:
  friend class detail::Cursor<Span, Streamer>;
  enum class Form : uint8_t { HostSpan, KindSpan, List, Streamed };

  const void* data_ = nullptr;
  uint64_t sizeBytes_ = 0;
  uint64_t pieces_ : 56 = 1;
  Form form_ : 8 = Form::HostSpan;
  MemoryKind* kind_ = nullptr;
};

/// What a send reads.
using Source = Layout<Bytes, Packer>;
/// What a receive fills.
using Destination = Layout<MutableBytes, Unpacker>;

}  // namespace errand
