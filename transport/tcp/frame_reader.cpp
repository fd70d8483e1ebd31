#include <errand/transport/tcp/frame_reader.h>

#include <errand/transport/base/text.h>

#include <algorithm>

namespace errand::detail {

size_t FrameReader::readAheadBytes() const {
  const size_t have = unfinished_.size();
  if (!expectChunks_) return std::min(shared_.size() - have, usualReadBytes_);
  if (chunkLeftBytes_ > 0) return std::min(chunkLeftBytes_ + kChunkPrefixBytes, shared_.size());
  const auto header = ByteReader(unfinished_.bytes()).read<StreamFrameHeader>();
  if (have < sizeof header || (header.tag & kChunkBit) != 0) return kChunkPrefixBytes - have;
  return sizeof header + roundUp(header.sizeBytes, 8) - have + kChunkPrefixBytes;
}

Result<FrameReader::Progress> FrameReader::readFrom(ByteStream& stream, LinkSink* const& sink) {
  MutableBytes place;
  if (chunkLeftBytes_ > 0) {
    place = sink->destinationOf(chunkHead_, chunkOffset_);
    place = place.first(std::min(place.size(), chunkLeftBytes_));
  }
  const size_t have = unfinished_.size();
  const size_t ahead = place.empty()                     ? readAheadBytes()
                       : place.size() == chunkLeftBytes_ ? kChunkPrefixBytes
                                                         : 0;
  const iovec vectors[] = {{place.data(), place.size()}, {shared_.data() + have, ahead}};
  const auto into = place.empty() ? std::span(vectors + 1, 1) : std::span(vectors, ahead > 0 ? 2 : 1);
  const auto got = stream.read(into);
  if (!got) return got.error();
  if (*got == 0) return Progress{0, 0, false};

  const size_t placed = std::min(*got, place.size());
  if (placed > 0) handOverChunk(place.first(placed), sink);
  copyBytes(shared_.data(), unfinished_.bytes());
  unfinished_.reset();
  frames_ = 0;
  if (Status status = parse(shared_.first(have + *got - placed), sink); !status) return status.error();
  usualReadBytes_ = frames_ > 0 ? std::max(*got * kFramesPerRead / frames_, kLeastReadBytes) : kSharedBytes;
  return Progress{*got, frames_, *got == place.size() + ahead};
}

void FrameReader::handOverChunk(Bytes piece, LinkSink* const& sink) {
  const size_t offset = std::exchange(chunkOffset_, chunkOffset_ + piece.size());
  chunkLeftBytes_ -= piece.size();
  sink->onChunk(chunkHead_, offset, piece);
}

Status FrameReader::parse(Bytes input, LinkSink* const& sink) {
  if (!begun_ && input.size() >= kTlsStart.size()) [[unlikely]] {
    begun_ = true;
    if (asText(input).starts_with(kTlsStart))
      return Error(ErrorCode::PermissionDenied, "the peer uses TLS, and this node has no TLS credentials");
  }
  while (!input.empty() && !stopped_) {
    if (chunkLeftBytes_ > 0) {
      const size_t part = std::min(chunkLeftBytes_, input.size());
      handOverChunk(input.first(part), sink);
      input = input.subspan(part);
      if ((input.data() - shared_.data()) % 8 != 0) {
        std::memmove(shared_.data(), input.data(), input.size());
        input = shared_.first(input.size());
      }
      continue;
    }
    ByteReader reader(input);
    const auto header = reader.read<StreamFrameHeader>();
    const bool isChunk = (header.tag & kChunkBit) != 0;
    if (isChunk ? header.sizeBytes <= kChunkHeadBytes : header.sizeBytes > kMaxFrameLimitBytes) {
      return Error(ErrorCode::Protocol,
                   "the peer does not speak Errand's protocol: it sent an impossible frame size");
    }
    const Bytes frame = isChunk ? reader.take(kChunkHeadBytes) : reader.takePadded(header.sizeBytes);
    if (!reader.ok()) break;
    input = reader.rest();
    if (isChunk) {
      copyBytes(chunkHead_, frame);
      chunkOffset_ = 0;
      chunkLeftBytes_ = header.sizeBytes - kChunkHeadBytes;
    } else {
      ++frames_;
      sink->onFrame(header.tag, frame);
    }
  }
  if (!input.empty() && !stopped_) {
    try {
      unfinished_ = Block(pool_, input.size());
    } catch (const std::bad_alloc&) {
      return currentExceptionAsError();
    }
    copyBytes(unfinished_.data(), input);
  }
  return {};
}

}  // namespace errand::detail
