// A byte stream gives the same frames however its reads are cut, and chunks land only where they are told.
#include <errand/transport/tcp/frame_reader.h>

#include <numeric>

#include "fuzz.h"

namespace errand::test {
namespace {

class CutStream final : public detail::ByteStream {
 public:
  /// With no cuts, each read takes all that fits.
  CutStream(std::string_view bytes, std::string_view cuts) : bytes_(bytes), cuts_(cuts) {}

  Result<size_t> read(std::span<const iovec> into) override {
    if (bytes_.empty()) return Error(ErrorCode::Disconnected, "the end");
    // They lengthen, or a large frame would take too long.
    const size_t mostBytes =
        cuts_.empty() ? SIZE_MAX : 1 + static_cast<uint8_t>(cuts_[reads_ % cuts_.size()]) + reads_ / 64 * 501;
    ++reads_;
    size_t moved = 0;
    for (const iovec& piece : into) {
      const size_t sizeBytes =
          bytes_.copy(static_cast<char*>(piece.iov_base), std::min(piece.iov_len, mostBytes - moved));
      bytes_.remove_prefix(sizeBytes);
      moved += sizeBytes;
    }
    return moved;
  }

  Status start(Handler&) override { return {}; }
  Result<size_t> write(std::span<const iovec>) override { return size_t{0}; }
  void wantWritable(bool) override {}
  detail::Address localAddress() const override { return {}; }
  detail::Address peerAddress() const override { return {}; }

 private:
  std::string_view bytes_;
  const std::string_view cuts_;
  size_t reads_ = 0;
};

struct Transcript final : detail::LinkSink {
  void onFrame(detail::FrameTag tag, Bytes frame) override {
    check(reinterpret_cast<uintptr_t>(frame.data()) % 8 == 0, "a frame is not aligned");
    text.append(std::to_string(tag)).append(detail::asText(frame));
  }
  MutableBytes destinationOf(Bytes, size_t offset) override {
    return MutableBytes(landing).subspan(std::min(offset, landing.size()));
  }
  void onChunk(Bytes head, size_t offset, Bytes piece) override {
    if (offset == 0 && !piece.empty()) text += detail::asText(head);
    text += detail::asText(piece);
  }
  void onRoom() override {}
  void onLinkFailed(const Error&) override {}

  detail::ByteVector landing;
  std::string text;
};

std::string filling() {
  std::string bytes(70'000, 0);
  std::iota(bytes.begin(), bytes.end(), 0);
  return bytes;
}

std::string transcribe(std::string_view bytes, std::string_view cuts, size_t landingBytes) {
  static detail::ByteVector shared(detail::FrameReader::kSharedBytes);
  detail::BlockPool pool;
  detail::FrameReader reader(pool, shared);
  reader.expectChunks(landingBytes % 2 == 1);
  CutStream stream(bytes, cuts);
  Transcript transcript;
  transcript.landing.resize(landingBytes);
  detail::LinkSink* const sink = &transcript;
  while (reader.readFrom(stream, sink)) continue;
  return transcript.text;
}

}  // namespace

void fuzzFrames(Input& input) {
  static const std::string kFilling = filling();
  const std::string_view cuts = input.take(4);
  const size_t landingBytes = input.byte();
  std::string bytes;
  // Sound headers, which chance would seldom make, and then anything.
  for (size_t frames = input.below(8); frames > 0; --frames) {
    const auto sizeBytes = static_cast<uint32_t>(input.number());
    const detail::StreamFrameHeader header{sizeBytes, input.byte()};
    bytes += detail::asText(detail::bytesOf(header));
    const size_t sent = std::min<size_t>(sizeBytes, 70'000);
    bytes.append(kFilling, 0, (header.tag & detail::kChunkBit) != 0 ? sent : detail::roundUp(sent, 8));
  }
  bytes += input.rest();
  check(transcribe(bytes, "", 0) == transcribe(bytes, cuts, landingBytes), "the frames depend on the reads");
}

}  // namespace errand::test
