#include <errand/transport/base/text.h>
#include <errand/transport/system/socket_address.h>
#include <errand/transport/tcp/sockets.h>

#include <netdb.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

namespace errand::detail {
namespace {

constexpr int kAcceptsPerTurn = 16;
// The kernel lowers it to net.core.somaxconn.
constexpr int kListenBacklog = INT_MAX;
constexpr Duration kShortagePause = std::chrono::milliseconds(50);

/// The inode of the socket file at `address`, or 0.
ino_t socketFileAt(const Address& address) {
  struct stat facts {};
  const bool isPath = address.isUnix && !address.host.starts_with('@');
  return isPath && lstat(address.host.c_str(), &facts) == 0 && S_ISSOCK(facts.st_mode) ? facts.st_ino : 0;
}

/// Removes the socket file of a server that died, and nothing else.
void removeDeadSocketFile(const SocketAddress& address) {
  if (socketFileAt(address.toAddress()) == 0) return;
  const Fd probe = openSocket(AF_UNIX);
  if (connect(probe.get(), address.get(), address.length()) != 0 && errno == ECONNREFUSED) {
    ::unlink(address.toAddress().host.c_str());
  }
}

Result<std::vector<SocketAddress>> candidatesFor(const Address& address) {
  if (address.host.empty()) {
    return std::vector{*SocketAddress::fromLiteral({"::", address.port}),
                       *SocketAddress::fromLiteral({"0.0.0.0", address.port})};
  }
  if (auto literal = SocketAddress::fromLiteral(address)) return std::vector{*literal};
  const StandardDescriptorGuard guard;
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(address.host.c_str(), concat(address.port).c_str(), &hints, &found)) {
    return Error(ErrorCode::InvalidArgument, gai_strerror(status));
  }
  std::vector<SocketAddress> all;
  for (const addrinfo* at = found; at != nullptr; at = at->ai_next)
    all.emplace_back(at->ai_addr, at->ai_addrlen);
  freeaddrinfo(found);
  std::stable_partition(all.begin(), all.end(), [](const SocketAddress& a) { return a.family() == AF_INET; });
  return all;
}

/// Listens on the first candidate that exists on this host.
Result<Fd> listenOnOneOf(const std::vector<SocketAddress>& candidates, bool ipv6Only) {
  int problem = 0;
  for (const SocketAddress& address : candidates) {
    if (Fd socket = openSocket(address.family())) {
      const int on = 1, only = ipv6Only ? 1 : 0;
      setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
      setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &only, sizeof only);
      removeDeadSocketFile(address);
      if (bind(socket.get(), address.get(), address.length()) == 0 &&
          listen(socket.get(), kListenBacklog) == 0) {
        return socket;
      }
    }
    problem = errno;
    if (problem != EAFNOSUPPORT && problem != EADDRNOTAVAIL) break;
  }
  return systemError("bind", problem);
}

Status checkMayListen(const Address& bound, const Options& options) {
  if (bound.isLoopback() || !options.tls.empty() || options.allowPlaintext) return {};
  return Error(ErrorCode::PermissionDenied,
               concat("other hosts can reach ", bound.toString(),
                      ", and there is no TLS; either give credentials in Options::tls (such as "
                      "ERRAND_TLS_CLUSTER_KEY_FILE), or let anybody call in the clear with "
                      "Options::allowPlaintext (ERRAND_ALLOW_PLAINTEXT=on)"));
}

class SocketAcceptor final : public Acceptor, Watcher, Timer {
 public:
  SocketAcceptor(Loop& loop, Poller& poller, Fd socket, SocketCallback callback)
      : loop_(loop),
        poller_(poller),
        socket_(std::move(socket)),
        address_(SocketAddress::ofSocket(socket_.get()).toAddress()),
        socketFile_(socketFileAt(address_)),
        callback_(std::move(callback)) {}

  ~SocketAcceptor() override {
    unwatch();
    // Stops listening even if a forked child still holds the socket.
    shutdown(socket_.get(), SHUT_RDWR);
    if (socketFile_ != 0 && socketFileAt(address_) == socketFile_) ::unlink(address_.host.c_str());
  }

  Address address() const override { return address_; }
  Status start() { return watch(poller_, socket_.get(), EPOLLIN); }

  void setPaused(bool paused) override {
    if (std::exchange(paused_, paused) == paused) return;
    stop();
    if (paused) return unwatch();
    // The timer reports a failure, since the caller does not expect to be called back.
    if (!start()) loop_.startTimer(*this, kShortagePause);
  }

 private:
  void onEvents(uint32_t) override {
    const auto next = [&] { return accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); };
    for (int i = 0; i < kAcceptsPerTurn && !paused_; ++i) {
      if (Fd socket = openDescriptor(next)) {
        callback_(std::move(socket));
      } else if (errno == EAGAIN) {
        return;
      } else if (errno != ECONNABORTED && errno != EINTR) {
        return backOff(systemError("accept", errno));
      }
    }
  }

  // Out of descriptors, the socket stays readable, and the loop would never sleep.
  void backOff(const Error& error) {
    unwatch();
    loop_.startTimer(*this, kShortagePause);
    callback_(error);
  }

  void run() override {
    if (Status status = start(); !status) backOff(status.error());
  }

  Loop& loop_;
  Poller& poller_;
  const Fd socket_;
  const Address address_;
  const ino_t socketFile_;
  const SocketCallback callback_;
  bool paused_ = false;
};

}  // namespace

Result<std::unique_ptr<Acceptor>> listenOnSocket(Loop& loop, Poller& poller, const Address& address,
                                                 Environment::StreamCallback callback) {
  return acceptSockets(loop, poller, address,
                       [&loop, &poller, callback = std::move(callback)](Result<Fd> socket) {
                         if (!socket) return callback(socket.error());
                         callback(makeSocketStream(loop, poller, *std::move(socket)));
                       });
}

Result<std::unique_ptr<Acceptor>> acceptSockets(Loop& loop, Poller& poller, const Address& address,
                                                SocketCallback callback) {
  const auto candidates = candidatesFor(address);
  if (!candidates) return candidates.error();
  auto socket = listenOnOneOf(*candidates, address.ipv6Only);
  if (!socket) return socket.error();
  auto acceptor = std::make_unique<SocketAcceptor>(loop, poller, *std::move(socket), std::move(callback));
  if (Status status = checkMayListen(acceptor->address(), loop.options());
      !status && !address.plaintextAllowed)
    return status.error();
  if (Status status = acceptor->start(); !status) return status.error();
  return std::unique_ptr<Acceptor>(std::move(acceptor));
}

}  // namespace errand::detail
