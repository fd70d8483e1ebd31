#include <errand/transport/tcp/frame_writer.h>

#include <algorithm>

namespace errand::detail {
namespace {

constexpr size_t kMaxPiecesPerWrite = 64;

}  // namespace

void FrameWriter::addBlock(size_t sizeBytes) {
  // Small at first, since thousands of links may each send one frame in a turn.
  const size_t wanted =
      std::clamp<size_t>(pieces_.empty() || cursor_ == nullptr ? 0 : 4 * queuedBytes_, 2048, 65536);
  Block block(pool_, BlockPool::capacityFor(std::max(sizeBytes, wanted)));
  cursor_ = block.data();
  limit_ = cursor_ + block.size();
  pieces_.push_back({{cursor_, cursor_}, std::move(block)});
}

void FrameWriter::extend(size_t sizeBytes) {
  cursor_ += sizeBytes;
  queuedBytes_ += sizeBytes;
  Bytes& unwritten = pieces_.back().unwritten;
  unwritten = {unwritten.data(), cursor_};
}

void FrameWriter::commit(FrameTag tag, size_t sizeBytes) {
  const size_t totalBytes = sealStreamFrame(cursor_, tag, sizeBytes);
  extend(totalBytes);
  if (totalBytes % 8 != 0) closeBlock();  // The next frame would be misaligned.
}

void FrameWriter::lend(FrameTag tag, Bytes head, Bytes body, Completion& completion) {
  const size_t sizeBytes = head.size() + body.size();
  ByteWriter out(reserve(sizeof(StreamFrameHeader) + head.size()));
  out.write(StreamFrameHeader{static_cast<uint32_t>(sizeBytes), tag});
  out.put(head);
  extend(sizeof(StreamFrameHeader) + head.size());
  closeBlock();
  pieces_.push_back({body, {}, &completion});
  queuedBytes_ += body.size();

  static constexpr std::byte kZeros[8] = {};
  if (const size_t padding = roundUp(sizeBytes, 8) - sizeBytes; padding != 0 && (tag & kChunkBit) == 0) {
    pieces_.push_back({{kZeros, padding}, {}});
    queuedBytes_ += padding;
  }
}

void FrameWriter::abandon(Completion& completion) {
  for (Piece& piece : pieces_) {
    if (piece.completion != &completion) continue;
    piece.completion = nullptr;
    if (piece.unwritten.empty()) continue;
    piece.block = Block(pool_, piece.unwritten.size());
    copyBytes(piece.block.data(), piece.unwritten);
    piece.unwritten = piece.block.bytes();
  }
}

Result<bool> FrameWriter::writeTo(ByteStream& stream) {
  iovec vectors[kMaxPiecesPerWrite];
  const size_t count = std::min(pieces_.size() - written_, kMaxPiecesPerWrite);
  for (size_t i = 0; i < count; ++i) {
    const Bytes bytes = pieces_[written_ + i].unwritten;
    vectors[i] = {const_cast<std::byte*>(bytes.data()), bytes.size()};
  }
  const auto taken = stream.write({vectors, count});
  if (!taken) return taken.error();

  queuedBytes_ -= *taken;
  size_t left = *taken;
  for (const size_t end = written_ + count; written_ < end; ++written_) {
    Piece& piece = pieces_[written_];
    const size_t part = std::min(left, piece.unwritten.size());
    piece.unwritten = piece.unwritten.subspan(part);
    left -= part;
    if (!piece.unwritten.empty()) return false;
    piece.block.reset();
  }
  if (written_ == pieces_.size()) closeBlock();
  return true;
}

Completion* FrameWriter::takeCompleted() {
  while (retired_ < written_) {
    if (Completion* completion = std::exchange(pieces_[retired_++].completion, nullptr)) return completion;
  }
  pieces_.erase(pieces_.begin(), pieces_.begin() + static_cast<ptrdiff_t>(retired_));
  written_ = retired_ = 0;
  return nullptr;
}

void FrameWriter::clear() {
  pieces_.clear();
  written_ = retired_ = queuedBytes_ = 0;
  closeBlock();
}

}  // namespace errand::detail
