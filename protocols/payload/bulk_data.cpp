#include <errand/protocols/bulk_data.h>

#include <errand/protocols/base/cursor.h>
#include <errand/transport/base/text.h>

namespace errand {
namespace detail {
namespace {

template <class Span, class Streamer>
void addLayout(BulkData& data, const Layout<Span, Streamer>& layout) {
  for (Cursor<Span, Streamer> at(layout); !at.piece().empty(); at.skip(at.piece().size()))
    data.add(at.piece());
  data.kind = layout.kind();
  if (data.status && data.sizeBytes != layout.size())
    data.status = Error(ErrorCode::InvalidArgument, "a bulk field takes memory, not a Packer or an Unpacker");
}

}  // namespace

BulkData::BulkData(const FileRange& range) : file(range), sizeBytes(range.sizeBytes) {
  if (range.offset > INT64_MAX || range.sizeBytes > INT64_MAX - range.offset)
    status = Error(ErrorCode::InvalidArgument, "the range lies past the end of any file");
}

BulkData::BulkData(const Source& memory) { addLayout(*this, memory); }
BulkData::BulkData(const Destination& memory) { addLayout(*this, memory); }

BulkData BulkData::first(uint64_t keptBytes) const {
  BulkData start = *this;
  start.sizeBytes = keptBytes = std::min(keptBytes, sizeBytes);
  if (start.file) start.file->sizeBytes = keptBytes;
  start.pieces.clear();
  for (size_t i = 0; i < pieces.size() && keptBytes > 0; ++i)
    keptBytes -= start.pieces.emplace_back(pieces[i].first(std::min(pieces[i].size(), keptBytes))).size();
  return start;
}

void BulkData::add(Bytes piece, MemoryKind* pieceKind, const std::shared_ptr<const void>* owner) {
  if (piece.empty() || !status) return;
  if (pieces.size() == kMaxBulkPieces) {
    status =
        Error(ErrorCode::TooLarge, concat("a list can have ", kMaxBulkPieces, " pieces, and this has more"));
    return;
  }
  if (!pieces.empty() && pieceKind != kind) {
    status = Error(ErrorCode::InvalidArgument, "the pieces of a list are of different kinds of memory");
    return;
  }
  kind = pieceKind;
  pieces.push_back(piece);
  sizeBytes += piece.size();
  if (owner == nullptr) {
    lent = true;
  } else {
    owners.push_back(*owner);
  }
}

}  // namespace detail

BulkSource::BulkSource(const Source& memory, std::shared_ptr<const void> owner) : data_(memory) {
  data_.owners.push_back(std::move(owner));
  data_.lent = false;
}

}  // namespace errand
