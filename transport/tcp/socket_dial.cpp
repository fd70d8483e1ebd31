#include <errand/transport/system/resolver.h>
#include <errand/transport/tcp/sockets.h>

#include <cerrno>

namespace errand::detail {
namespace {

constexpr Duration kBacklogPause = std::chrono::milliseconds(20);

class SocketDial final : public Dial, Watcher, Timer {
 public:
  SocketDial(Loop& loop, Poller& poller, const Address& address, Environment::StreamCallback callback)
      : loop_(loop), poller_(poller), callback_(std::move(callback)) {
    resolution_ = resolve(
        loop, poller, address, [this, foreign = address.foreign](Result<std::vector<SocketAddress>> found) {
          if (!found) return finish(found.error());
          addresses_ = *std::move(found);
          if (foreign)
            std::erase_if(addresses_, [](const SocketAddress& one) { return one.toAddress().isInternal(); });
          if (addresses_.empty()) return finish(Address::foreignRefusal());
          tryNext();
        });
  }

  ~SocketDial() override { unwatch(); }

 private:
  void tryNext() {
    const SocketAddress& address = addresses_[tried_++];
    socket_ = openSocket(address.family());
    if (!socket_) return giveUpAddress(systemError("cannot open a socket", errno));
    if (connect(socket_.get(), address.get(), address.length()) != 0 && errno != EINPROGRESS) {
      // The backlog of a Unix socket is full. TCP would try again by itself.
      if (errno == EAGAIN && address.family() == AF_UNIX) {
        --tried_;
        return loop_.startTimer(backlogTimer_, kBacklogPause);
      }
      return giveUpAddress(failure(errno));
    }
    if (Status status = watch(poller_, socket_.get(), EPOLLOUT); !status)
      return giveUpAddress(status.error());
    // An address that swallows packets must leave time for the others.
    const auto shares = static_cast<Duration::rep>(addresses_.size());
    if (tried_ < addresses_.size()) loop_.startTimer(*this, loop_.options().connectTimeout / shares);
  }

  static Error failure(int errnoValue) {
    return {ErrorCode::Disconnected, systemError("cannot connect", errnoValue).message()};
  }

  void giveUpAddress(const Error& error) {
    stop();
    unwatch();
    if (tried_ == addresses_.size()) return finish(error);
    tryNext();
  }

  void run() override { giveUpAddress(failure(ETIMEDOUT)); }

  void onEvents(uint32_t) override {
    int problem = 0;
    socklen_t length = sizeof problem;
    if (getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &problem, &length) != 0) problem = errno;
    if (problem != 0) return giveUpAddress(failure(problem));
    stop();
    unwatch();
    finish(makeSocketStream(loop_, poller_, std::move(socket_)));
  }

  void finish(Result<std::unique_ptr<ByteStream>> result) {
    std::exchange(callback_, nullptr)(std::move(result));
  }

  Loop& loop_;
  Poller& poller_;
  Environment::StreamCallback callback_;
  std::unique_ptr<Resolution> resolution_;
  std::vector<SocketAddress> addresses_;
  size_t tried_ = 0;
  Fd socket_;
  Calling<Timer, SocketDial, &SocketDial::tryNext> backlogTimer_{*this};
};

}  // namespace

std::unique_ptr<Dial> dialSocket(Loop& loop, Poller& poller, const Address& address,
                                 Environment::StreamCallback callback) {
  return std::make_unique<SocketDial>(loop, poller, address, std::move(callback));
}

}  // namespace errand::detail
