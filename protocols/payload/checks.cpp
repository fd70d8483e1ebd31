#include <errand/protocols/payload/checks.h>

#include <errand/protocols/base/cursor.h>
#include <errand/protocols/payload/gate.h>
#include <errand/transport/base/text.h>
#include <errand/transport/cuda/host_check.h>

#include <algorithm>

namespace errand::detail {
namespace {

bool holds(Bytes whole, Bytes piece) {
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(piece.data()) - reinterpret_cast<uintptr_t>(whole.data());
  return offset < whole.size() && piece.size() <= whole.size() - offset;
}

Status checkKind(Loop& loop, const BulkData& data) {
  if (data.kind == nullptr) return checkNotOnDevice(loop, data.pieces);
  if (data.file || data.upstream)
    return Error(ErrorCode::InvalidArgument, "a file or a forwarded field has no kind of memory");
  DeviceKind* device = data.device();
  Bytes known;
  for (const Bytes piece : data.pieces) {
    if (device == nullptr || holds(known, piece)) continue;
    const auto allocation = device->allocationOf(piece);
    if (!allocation) return allocation.error();
    known = allocation->bytes;
  }
  return {};
}

Status checkApart(std::vector<Bytes> pieces) {
  std::ranges::sort(pieces, std::less<>(), &Bytes::data);
  const auto overlap = [](Bytes first, Bytes second) { return holds(first, second.first(1)); };
  if (std::ranges::adjacent_find(pieces, overlap) == pieces.end()) return {};
  return Error(ErrorCode::InvalidArgument, "the pieces of the destination overlap");
}

}  // namespace

void prepareSource(Loop& loop, BulkData& source, Hold hold) {
  if (source.status && source.loop != nullptr && source.loop != &loop)
    source.status =
        Error(ErrorCode::InvalidArgument, "a field can be passed on only by the node that received it");
  if (source.status) source.status = checkKind(loop, source);
  // The copy of a field has its gate already.
  if (source.status && !source.gate && source.sizeBytes > 0 && source.device() != nullptr)
    source.gate = Gate::ofDevice(loop, *source.device());
  if (source.status && source.gate && hold == Hold::Now) source.status = source.gate->hold();
}

void prepareDestination(Loop& loop, BulkData& destination, Hold hold) {
  if (destination.status && destination.pieces.size() > 1)
    destination.status = checkApart(destination.pieces);
  prepareSource(loop, destination, hold);
}

Status checkHostMemory(Loop& loop, const Source& payload) {
  const Bytes first = SourceCursor(payload).here();
  return checkNotOnDevice(loop, {&first, 1});
}

Status checkHostMemory(Loop& loop, const Destination& payload) {
  const Bytes first = DestinationCursor(payload).here();
  return checkNotOnDevice(loop, {&first, 1});
}

Result<Buffer> allocateIn(MemoryKind& kind, uint64_t sizeBytes) try {
  const Result<Buffer> buffer = kind.allocate(sizeBytes);
  if (!buffer) return buffer.error();
  if (buffer->size() != sizeBytes)
    return Error(ErrorCode::Failed,
                 concat("the memory kind gave ", buffer->size(), " bytes for ", sizeBytes));
  return Buffer(buffer->bytes(), BufferAccess::owner(*buffer),
                buffer->kind() != nullptr ? buffer->kind() : &kind);
} catch (...) {
  return currentExceptionAsError();
}

Result<std::vector<Run>> runsFor(std::span<const ByteRange> ranges, uint64_t fieldBytes,
                                 uint64_t destinationBytes) {
  if (ranges.size() > kMaxBulkPieces)
    return Error(ErrorCode::TooLarge,
                 concat("a fetch can have ", kMaxBulkPieces, " ranges, not ", ranges.size()));
  std::vector<Run> runs;
  uint64_t totalBytes = 0;
  for (const auto& [offset, sizeBytes] : ranges) {
    if (offset > fieldBytes || sizeBytes > fieldBytes - offset) {
      return Error(ErrorCode::InvalidArgument,
                   concat("the range of ", sizeBytes, " bytes at offset ", offset,
                          " lies past the end of the bulk field, which has ", fieldBytes));
    }
    if (sizeBytes > 0) runs.push_back({offset, std::exchange(totalBytes, totalBytes + sizeBytes), sizeBytes});
  }
  std::ranges::sort(runs, {}, &Run::offset);
  const auto overlap = [](const Run& first, const Run& second) {
    return first.offset + first.sizeBytes > second.offset;
  };
  if (const auto found = std::ranges::adjacent_find(runs, overlap); found != runs.end())
    return Error(ErrorCode::InvalidArgument, concat("the ranges overlap at offset ", found[1].offset));
  if (totalBytes != destinationBytes) {
    return Error(ErrorCode::InvalidArgument, concat("the ranges and the destination do not match: they have ",
                                                    totalBytes, " and ", destinationBytes, " bytes"));
  }
  return runs;
}

}  // namespace errand::detail
