#include <errand/transport/base/text.h>
#include <errand/transport/system/resolver.h>
#include <errand/transport/tcp/sockets.h>

#include <cerrno>
#include <list>

namespace errand::detail {
namespace {

constexpr Duration kBacklogPause = std::chrono::milliseconds(20);

/// With no listener at a port of this host, the kernel may choose that same port to dial from.
bool isConnectedToItself(int socket) {
  const SocketAddress own = SocketAddress::ofSocket(socket);
  return own.family() != AF_UNIX && own.toAddress() == SocketAddress::ofPeer(socket).toAddress();
}

class SocketDial final : public Dial, Timer {
 public:
  SocketDial(Loop& loop, Poller& poller, const Address& address, Environment::StreamCallback callback)
      : loop_(loop), poller_(poller), address_(address), callback_(std::move(callback)) {
    resolution_ = resolve(loop, poller, address, [this](Result<std::vector<SocketAddress>> found, bool last) {
      if (!found) return finish(found.error());
      if (address_.foreign)
        std::erase_if(*found, [](const SocketAddress& one) { return one.toAddress().isInternal(); });
      untried_ = interleave(*found, untried_);
      resolved_ = last;
      resolvedAt_ = std::min(resolvedAt_, loop_.now());
      if (!running()) run();
    });
  }

  std::string describe() const override {
    if (attempts_.empty()) return resolved_ ? "" : resolution_->describe();
    std::string text;
    for (const Attempt& attempt : attempts_) {
      const Address tried = attempt.address.toAddress();
      text += concat(text.empty() ? "" : ", ", tried.host == address_.host ? "" : tried.toString() + ": ",
                     attempt.status ? "no answer" : attempt.status.error().message());
    }
    return text;
  }

  std::vector<Address> otherAddresses() const override { return others_; }
  TimePoint resolvedAt() const override { return resolvedAt_; }

 private:
  struct Attempt final : Watcher, Timer {
    Attempt(SocketDial& owner, const SocketAddress& to) : dial(owner), address(to) {}
    ~Attempt() { unwatch(); }

    /// False if it has failed at once.
    bool start() {
      socket = openSocket(address.family());
      if (!socket) return fail(systemError("cannot open a socket", errno));
      if (connect(socket.get(), address.get(), address.length()) == 0 || errno == EINPROGRESS) {
        const Status watching = watch(dial.poller_, socket.get(), EPOLLOUT);
        return watching || fail(watching.error());
      }
      if (errno != EAGAIN || address.family() != AF_UNIX) return fail(failure(errno));
      // The backlog of a Unix socket is full. TCP would try again by itself.
      dial.loop_.startTimer(*this, kBacklogPause);
      return true;
    }

    void run() override {
      if (!start()) dial.run();
    }

    void onEvents(uint32_t) override {
      int problem = 0;
      socklen_t length = sizeof problem;
      if (getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &problem, &length) != 0) problem = errno;
      if (problem == 0 && isConnectedToItself(socket.get())) {
        // A reset frees the port at once, for the server that is meant to have it.
        const linger reset{1, 0};
        setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
        problem = ECONNREFUSED;
      }
      unwatch();
      if (problem == 0) return dial.finish(makeSocketStream(dial.loop_, dial.poller_, std::move(socket)));
      fail(failure(problem));
      dial.run();
    }

    bool fail(const Error& error) {
      socket = Fd();
      status = error;
      return false;
    }
    static Error failure(int errnoValue) {
      return {ErrorCode::Disconnected, systemError("cannot connect", errnoValue).message()};
    }

    SocketDial& dial;
    const SocketAddress address;
    Fd socket;
    Status status;
  };

  /// Starts the next address, because the last has failed or has had its head start.
  void run() override {
    stop();
    while (!untried_.empty()) {
      Attempt& attempt = attempts_.emplace_back(*this, untried_.front());
      untried_.erase(untried_.begin());
      if (attempt.start()) return loop_.startTimer(*this, kDialStagger);
    }
    if (!resolved_ || std::ranges::any_of(attempts_, [](const Attempt& one) { return one.status.ok(); }))
      return;
    if (attempts_.empty()) return finish(Address::foreignRefusal());
    const bool unreachable = std::ranges::any_of(
        attempts_, [](const Attempt& one) { return one.status.error().code() == ErrorCode::Disconnected; });
    finish(
        Error(unreachable ? ErrorCode::Disconnected : attempts_.front().status.error().code(), describe()));
  }

  void finish(Result<std::unique_ptr<ByteStream>> result) {
    stop();
    for (const SocketAddress& untried : untried_) others_.push_back(untried.toAddress());
    for (const Attempt& silent : attempts_) {
      if (silent.socket) others_.push_back(silent.address.toAddress());
    }
    attempts_.clear();
    resolved_ = true;
    resolution_.reset();
    std::exchange(callback_, nullptr)(std::move(result));
  }

  Loop& loop_;
  Poller& poller_;
  const Address address_;
  Environment::StreamCallback callback_;
  std::unique_ptr<Dial> resolution_;
  bool resolved_ = false;
  TimePoint resolvedAt_ = kNever;
  std::vector<SocketAddress> untried_;
  std::list<Attempt> attempts_;
  std::vector<Address> others_;
};

}  // namespace

std::unique_ptr<Dial> dialSocket(Loop& loop, Poller& poller, const Address& address,
                                 Environment::StreamCallback callback) {
  return std::make_unique<SocketDial>(loop, poller, address, std::move(callback));
}

}  // namespace errand::detail
