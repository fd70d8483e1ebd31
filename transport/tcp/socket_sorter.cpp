// Accepts sockets for a group of loops, and looks at how each begins without taking what is not its own.
#include <errand/transport/accept_limits.h>
#include <errand/transport/base/codec.h>
#include <errand/transport/tcp/sockets.h>

#include <sys/socket.h>

#include <cerrno>
#include <list>

namespace errand::detail {
namespace {

class SocketSorter final : public Acceptor {
 public:
  SocketSorter(Loop& loop, Poller& poller, Environment::SortedCallback callback)
      : loop_(loop), poller_(poller), callback_(std::move(callback)) {}

  Status start(const Address& address) {
    auto acceptor = acceptSockets(loop_, poller_, address, [this](Result<Fd> socket) {
      const Status status = socket ? greet(*std::move(socket)) : socket.status();
      if (!status) loop_.log(LogLevel::Warning, status.error().message());
    });
    if (!acceptor) return acceptor.error();
    acceptor_ = *std::move(acceptor);
    return {};
  }

  Address address() const override { return acceptor_->address(); }

 private:
  /// A socket that has not yet said enough.
  class Newcomer final : Watcher, Timer {
   public:
    Newcomer(SocketSorter& sorter, Fd socket)
        : sorter_(sorter), socket_(std::move(socket)), acceptedAt_(sorter.loop_.now()) {}
    ~Newcomer() { unwatch(); }

    Status start(std::list<Newcomer>::iterator place) {
      place_ = place;
      sorter_.loop_.startTimer(*this, sorter_.loop_.options().connectTimeout);
      // By edge, since bytes that have only been looked at stay readable.
      return watch(sorter_.poller_, socket_.get(), EPOLLIN | EPOLLRDHUP | EPOLLET);
    }

    TimePoint acceptedAt() const { return acceptedAt_; }
    /// Leaves, with what has arrived if that is enough. Without EPOLLIN, `onEvents` waits for no more.
    void makeWay() { onEvents(0); }

   private:
    void onEvents(uint32_t events) override {
      RoutingSlip slip;
      const ssize_t got = recv(socket_.get(), &slip, sizeof slip, MSG_PEEK);
      if (got < 0 && errno == EAGAIN && events == EPOLLIN) return;
      if (got <= 0) return leave();
      if (std::memcmp(&slip, &RoutingSlip::kMagic, std::min<size_t>(got, sizeof slip.magic)) != 0)
        return handOver(0);
      if (got == sizeof slip)
        return recv(socket_.get(), &slip, sizeof slip, 0) == got ? handOver(slip.route) : leave();
      if (events != EPOLLIN) leave();
    }

    void handOver(uint64_t route) {
      unwatch();
      sorter_.callback_(std::move(socket_), route);
      leave();
    }
    void run() override { leave(); }
    void leave() {
      if (sorter_.retryTimer_.running()) sorter_.loop_.post(sorter_.roomJob_);
      sorter_.newcomers_.erase(place_);
    }

    SocketSorter& sorter_;
    Fd socket_;
    const TimePoint acceptedAt_;
    std::list<Newcomer>::iterator place_;
  };

  Status greet(Fd socket) {
    const auto place = newcomers_.emplace(newcomers_.end(), *this, std::move(socket));
    Status status = place->start(place);
    if (!status) newcomers_.erase(place);
    makeRoom();
    return status;
  }

  // Past the limit, the oldest makes way once it has had its time to speak. Until then the others wait in the
  // backlog.
  void makeRoom() {
    size_t limit = handshakeLimit(loop_);
    while (newcomers_.size() > limit &&
           loop_.now() - newcomers_.front().acceptedAt() >= silenceGrace(limit)) {
      newcomers_.front().makeWay();
      limit = handshakeLimit(loop_);
    }
    const bool full = newcomers_.size() > limit;
    acceptor_->setPaused(full);
    retryTimer_.stop();
    if (full) loop_.startTimer(retryTimer_, kLeastSilenceGrace / 4);
  }

  Loop& loop_;
  Poller& poller_;
  const Environment::SortedCallback callback_;
  std::list<Newcomer> newcomers_;  // Oldest first.
  std::unique_ptr<Acceptor> acceptor_;
  Calling<Job, SocketSorter, &SocketSorter::makeRoom> roomJob_{*this};
  Calling<Timer, SocketSorter, &SocketSorter::makeRoom> retryTimer_{*this};  // Runs while it is paused.
};

}  // namespace

Result<std::unique_ptr<Acceptor>> sortSockets(Loop& loop, Poller& poller, const Address& address,
                                              Environment::SortedCallback callback) {
  auto sorter = std::make_unique<SocketSorter>(loop, poller, std::move(callback));
  if (Status status = sorter->start(address); !status) return status.error();
  return std::unique_ptr<Acceptor>(std::move(sorter));
}

}  // namespace errand::detail
