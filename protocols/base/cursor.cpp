#include <errand/protocols/base/cursor.h>

#include <errand/protocols/memory_kind.h>
#include <errand/transport/base/codec.h>

#include <algorithm>

namespace errand::detail {
namespace {

constexpr uint64_t kSmallestRemotePieceBytes = 4096;

Status stream(Packer& packer, uint64_t offset, MutableBytes into) { return packer.pack(offset, into); }
Status stream(Unpacker& unpacker, uint64_t offset, Bytes piece) { return unpacker.unpack(offset, piece); }
void move(Bytes own, MutableBytes other) { copyBytes(other.data(), own); }
void move(MutableBytes own, Bytes other) { copyBytes(own.data(), other); }
Status move(MemoryKind& kind, Bytes own, MutableBytes other) { return kind.copyToHost(other, own); }
Status move(MemoryKind& kind, MutableBytes own, Bytes other) { return kind.copyFromHost(own, other); }

}  // namespace

template <class Span, class Streamer>
Cursor<Span, Streamer>::Cursor(const Data& data) : data_(data) {
  if (data.form_ == Data::Form::HostSpan || data.form_ == Data::Form::KindSpan) piece_ = data.bytes();
  skip(0);
}

template <class Span, class Streamer>
bool Cursor<Span, Streamer>::suitsRemoteAccess(const Data& data) {
  if (data.form_ == Data::Form::Streamed || data.kind_ != nullptr) return false;
  return data.pieces_ <= 1 || data.size() / data.pieces_ >= kSmallestRemotePieceBytes;
}

template <class Span, class Streamer>
void Cursor<Span, Streamer>::skip(uint64_t sizeBytes) {
  offset_ += sizeBytes;
  if (data_.form_ == Data::Form::Streamed) return;
  while (data_.form_ == Data::Form::List && sizeBytes >= piece_.size() && nextPiece_ < data_.pieces_) {
    sizeBytes -= piece_.size();
    piece_ = static_cast<const Span*>(data_.data_)[nextPiece_++];
  }
  piece_ = piece_.subspan(sizeBytes);
}

template <class Span, class Streamer>
Status Cursor<Span, Streamer>::copy(Opposite other) try {
  if (streamer() != nullptr && !other.empty())
    return stream(*streamer(), std::exchange(offset_, offset_ + other.size()), other);
  while (!other.empty()) {
    const size_t part = std::min(other.size(), piece_.size());
    if (data_.kind_ == nullptr) {
      move(piece_.first(part), other.first(part));
    } else if (Status status = move(*data_.kind_, piece_.first(part), other.first(part)); !status) {
      return status;
    }
    other = other.subspan(part);
    skip(part);
  }
  return {};
} catch (...) {
  return currentExceptionAsError();
}

template class Cursor<Bytes, Packer>;
template class Cursor<MutableBytes, Unpacker>;

}  // namespace errand::detail
