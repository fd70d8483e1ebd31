#include <errand/protocols/base/cursor.h>

#include <errand/transport/base/codec.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

constexpr uint64_t kSmallestRemotePieceBytes = 4096;

Status stream(Packer& packer, uint64_t offset, MutableBytes into) { return packer.pack(offset, into); }
Status stream(Unpacker& unpacker, uint64_t offset, Bytes piece) { return unpacker.unpack(offset, piece); }
void move(Bytes own, MutableBytes other) { copyBytes(other.data(), own); }
void move(MutableBytes own, Bytes other) { copyBytes(own.data(), other); }

}  // namespace

template <class Span, class Streamer>
Cursor<Span, Streamer>::Cursor(const Data& data) : data_(data) {
  if (data.isContiguous()) here_ = data.bytes();
  skip(0);
}

template <class Span, class Streamer>
bool Cursor<Span, Streamer>::suitsRemoteAccess(const Data& data) {
  if (data.kind_ == Data::Kind::Streamed) return false;
  return data.pieces_ <= 1 || data.size() / data.pieces_ >= kSmallestRemotePieceBytes;
}

template <class Span, class Streamer>
void Cursor<Span, Streamer>::skip(uint64_t sizeBytes) {
  offset_ += sizeBytes;
  if (data_.kind_ == Data::Kind::Streamed) return;
  while (data_.kind_ == Data::Kind::Scattered && sizeBytes >= here_.size() && nextPiece_ < data_.pieces_) {
    sizeBytes -= here_.size();
    here_ = static_cast<const Span*>(data_.data_)[nextPiece_++];
  }
  here_ = here_.subspan(sizeBytes);
}

template <class Span, class Streamer>
Status Cursor<Span, Streamer>::copy(Opposite other) {
  return copy(other, [](Span own, Opposite opposite) { move(own, opposite); });
}

template <class Span, class Streamer>
Status Cursor<Span, Streamer>::callStreamer(Opposite other) {
  try {
    return stream(*static_cast<Streamer*>(const_cast<void*>(data_.data_)),
                  std::exchange(offset_, offset_ + other.size()), other);
  } catch (...) {
    return currentExceptionAsError();
  }
}

template class Cursor<Bytes, Packer>;
template class Cursor<MutableBytes, Unpacker>;

}  // namespace errand::detail
