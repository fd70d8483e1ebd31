#pragma once

#include <errand/transport/base/codec.h>
#include <errand/transport/sim/terminal.h>

namespace errand::detail::sim {

/// One end of a byte stream, with a window as in TCP.
class Stream final : public Terminal {
 public:
  using Terminal::Terminal;

  /// The handle that the loop gets, which closes this when it goes.
  std::unique_ptr<ByteStream> open();
  void close();

  Address local;
  Address remote;

 private:
  class Handle;

  Result<size_t> read(std::span<const iovec> into);
  Result<size_t> write(std::span<const iovec> from);
  size_t shortened(size_t sizeBytes, Fault fault);
  size_t roomBytes() const { return world().options().streamBufferBytes - unreadByPeerBytes_; }
  bool readable() const { return (arrivedBytes_ > 0 ? !paused(kReading) : ended_) || !status_; }
  bool writable() const { return wantsWritable_ && !choked_ && !paused(kSending) && roomBytes() > 0; }
  bool ready() const override { return handler_ != nullptr && (readable() || writable()); }
  void dispatch() override;

  ByteStream::Handler* handler_ = nullptr;
  std::deque<ByteVector> arrived_;
  size_t frontReadBytes_ = 0;
  size_t arrivedBytes_ = 0;
  size_t unreadByPeerBytes_ = 0;
  bool ended_ = false;
  bool wantsWritable_ = false;
};

}  // namespace errand::detail::sim
