#include <errand/transport/base/keep_alive.h>
#include <errand/transport/system/socket_address.h>
#include <errand/transport/tcp/sockets.h>

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <cerrno>

namespace errand::detail {
namespace {

class SocketStream final : public ByteStream, Watcher {
 public:
  SocketStream(Loop& loop, Poller& poller, Fd socket)
      : counters_(loop.counters()), poller_(poller), socket_(std::move(socket)) {
    // Unix sockets refuse these, and need none of them.
    setOption(IPPROTO_TCP, TCP_NODELAY, 1);
    setOption(SOL_SOCKET, SO_KEEPALIVE, 1);
    const KeepAlive keepAlive(loop.options().peerTimeout);
    setOption(IPPROTO_TCP, TCP_KEEPIDLE, static_cast<int>(keepAlive.idle.count()));
    setOption(IPPROTO_TCP, TCP_KEEPINTVL, static_cast<int>(keepAlive.interval.count()));
    setOption(IPPROTO_TCP, TCP_KEEPCNT, KeepAlive::kProbes);
  }

  ~SocketStream() override {
    unwatch();
    // The peer sees the end even if a forked child still holds the socket.
    shutdown(socket_.get(), SHUT_WR);
  }

  Status start(Handler& handler) override {
    handler_ = &handler;
    return updateWatch();
  }

  [[gnu::hot]] Result<size_t> read(std::span<const iovec> into) override {
    ++counters_.streamReads;
    msghdr message = messageOf(into);
    const ssize_t got = into.size() == 1 ? recv(socket_.get(), into[0].iov_base, into[0].iov_len, 0)
                                         : recvmsg(socket_.get(), &message, 0);
    if (got == 0) [[unlikely]]
      return Error(ErrorCode::Disconnected, "the peer closed the connection");
    return outcome(got);
  }

  [[gnu::hot]] Result<size_t> write(std::span<const iovec> from) override {
    ++counters_.streamWrites;
    const msghdr message = messageOf(from);
    return outcome(from.size() == 1 ? send(socket_.get(), from[0].iov_base, from[0].iov_len, MSG_NOSIGNAL)
                                    : sendmsg(socket_.get(), &message, MSG_NOSIGNAL));
  }

  void wantWritable(bool wanted) override {
    if (std::exchange(wantsWritable_, wanted) == wanted) return;
    // Ending the stream makes it readable, which is how the handler learns of the failure.
    if (!updateWatch()) shutdown(socket_.get(), SHUT_RDWR);
  }

  Status needReadable(bool needed) override {
    needsReadable_ = needed;
    return updateWatch();
  }

  Address localAddress() const override { return SocketAddress::ofSocket(socket_.get()).toAddress(); }
  Address peerAddress() const override { return SocketAddress::ofPeer(socket_.get()).toAddress(); }

 private:
  Status updateWatch() {
    if (needsReadable_ || wantsWritable_)
      return watch(poller_, socket_.get(), wantsWritable_ ? EPOLLIN | EPOLLOUT : EPOLLIN);
    unwatch();
    return {};
  }

  void setOption(int level, int name, int value) {
    setsockopt(socket_.get(), level, name, &value, sizeof value);
  }

  static msghdr messageOf(std::span<const iovec> pieces) {
    msghdr message{};
    message.msg_iov = const_cast<iovec*>(pieces.data());
    message.msg_iovlen = pieces.size();
    return message;
  }

  static Result<size_t> outcome(ssize_t moved) {
    if (moved >= 0) [[likely]]
      return static_cast<size_t>(moved);
    if (errno == EAGAIN || errno == EINTR) return size_t{0};
    return Error(ErrorCode::Disconnected, systemError("the connection broke", errno).message());
  }

  void onEvents(uint32_t events) override {
    // One call only, since it may destroy this. When both are due they take turns.
    const bool readable = (events & ~EPOLLOUT) != 0;
    wroteLast_ = (events & EPOLLOUT) != 0 && !(readable && wroteLast_);
    if (wroteLast_) {
      handler_->onWritable();
    } else {
      handler_->onReadable();
    }
  }

  Counters& counters_;
  Poller& poller_;
  Fd socket_;
  Handler* handler_ = nullptr;
  bool needsReadable_ = true;
  bool wantsWritable_ = false;
  bool wroteLast_ = false;
};

}  // namespace

std::unique_ptr<ByteStream> makeSocketStream(Loop& loop, Poller& poller, Fd socket) {
  return std::make_unique<SocketStream>(loop, poller, std::move(socket));
}

}  // namespace errand::detail
