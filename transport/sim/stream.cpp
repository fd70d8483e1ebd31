#include <errand/transport/sim/stream.h>

#include <errand/transport/loop.h>

#include <algorithm>

namespace errand::detail::sim {
namespace {

size_t totalBytes(std::span<const iovec> pieces) {
  size_t total = 0;
  for (const iovec& piece : pieces) total += piece.iov_len;
  return total;
}

}  // namespace

class Stream::Handle final : public ByteStream {
 public:
  explicit Handle(Stream& stream) : stream_(share(stream)), resource_(stream.world()) {}
  ~Handle() override { stream_->close(); }

  Status start(Handler& handler) override {
    stream_->handler_ = &handler;
    stream_->notify();
    return {};
  }
  Result<size_t> read(std::span<const iovec> into) override { return stream_->read(into); }
  Result<size_t> write(std::span<const iovec> from) override { return stream_->write(from); }
  void wantWritable(bool wanted) override {
    stream_->wantsWritable_ = wanted;
    stream_->notify();
  }
  Address localAddress() const override { return stream_->local; }
  Address peerAddress() const override { return stream_->remote; }

 private:
  const std::shared_ptr<Stream> stream_;
  const Resource resource_;
};

std::unique_ptr<ByteStream> Stream::open() { return std::make_unique<Handle>(*this); }

void Stream::close() {
  if (working()) note("closes stream");
  if (working() && arrivedBytes_ > 0) {
    breakPeerOff("reset by the peer");
  } else {
    send<Stream>(
        [](Stream& peer) {
          peer.ended_ = true;
          peer.notify();
        },
        true);
  }
  closed_ = true;
  handler_ = nullptr;
}

size_t Stream::shortened(size_t sizeBytes, Fault fault) {
  if (sizeBytes < 2 || !world().strikes(fault, world().faults.shortIo)) return sizeBytes;
  // Cuts within a header are the interesting ones, so they get half the draws.
  return 1 + world().below(world().below(2) == 0 ? sizeBytes - 1 : std::min<size_t>(sizeBytes - 1, 32));
}

Result<size_t> Stream::read(std::span<const iovec> into) {
  ++process().loop().counters().streamReads;
  if (!process().alive()) return size_t{0};
  // A reset may or may not spare what had arrived.
  if (!status_ && (arrivedBytes_ == 0 || world().below(4) == 0)) {
    arrivedBytes_ = 0;
    return status_.error();
  }
  if (ended_ && arrivedBytes_ == 0) return Error(ErrorCode::Disconnected, "the peer closed the connection");
  const size_t total =
      shortened(std::min({totalBytes(into), arrivedBytes_, allowance(kReading)}), Fault::ShortRead);
  if (total == 0) return total;
  charge(kReading, total);
  size_t left = total;
  for (const iovec& piece : into) {
    for (size_t filled = 0; filled < piece.iov_len && left > 0;) {
      const Bytes front = Bytes(arrived_.front()).subspan(frontReadBytes_);
      const size_t part = std::min({front.size(), piece.iov_len - filled, left});
      std::memcpy(static_cast<std::byte*>(piece.iov_base) + filled, front.data(), part);
      filled += part;
      left -= part;
      frontReadBytes_ = part == front.size() ? 0 : frontReadBytes_ + part;
      if (part == front.size()) arrived_.pop_front();
    }
  }
  arrivedBytes_ -= total;
  send<Stream>(
      [total](Stream& peer) {
        peer.unreadByPeerBytes_ -= total;
        peer.notify();
      },
      true);
  return total;
}

Result<size_t> Stream::write(std::span<const iovec> from) {
  ++process().loop().counters().streamWrites;
  if (!status_) return status_.error();
  if (!working() || findsNoRoom()) return size_t{0};
  const size_t total =
      shortened(std::min({totalBytes(from), roomBytes(), allowance(kSending)}), Fault::ShortWrite);
  if (total == 0) return total;
  charge(kSending, total);
  ByteVector packet;
  packet.reserve(total);
  for (const iovec& piece : from) {
    const auto* first = static_cast<const std::byte*>(piece.iov_base);
    packet.insert(packet.end(), first, first + std::min(piece.iov_len, total - packet.size()));
  }
  note("writes to stream", packet);
  unreadByPeerBytes_ += total;
  send<Stream>([packet = std::move(packet)](Stream& peer) mutable {
    peer.arrivedBytes_ += packet.size();
    peer.arrived_.push_back(std::move(packet));
    peer.notify();
  });
  return total;
}

void Stream::dispatch() {
  if (writable() && (!readable() || world().below(2) == 0)) return handler_->onWritable();
  handler_->onReadable();
}

}  // namespace errand::detail::sim
