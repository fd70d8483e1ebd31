#include <errand/transport/system/resolver.h>

#include <errand/transport/base/text.h>

#include <ares.h>

#include <map>

namespace errand::detail {
namespace {

class AresResolution final : public Resolution, Job, Timer {
 public:
  AresResolution(Loop& loop, Poller& poller, const Address& address, Callback callback)
      : loop_(loop), poller_(poller), host_(address.host), callback_(std::move(callback)) {
    if (auto literal = SocketAddress::fromLiteral(address)) {
      finish(std::vector{*literal});
      return;
    }
    const StandardDescriptorGuard guard;
    ares_options options{};
    options.sock_state_cb = [](void* self, ares_socket_t socket, int readable, int writable) {
      static_cast<AresResolution*>(self)->onSocketState(socket, readable != 0, writable != 0);
    };
    options.sock_state_cb_data = this;
    if (const int status = ares_init_options(&channel_, &options, ARES_OPT_SOCK_STATE_CB);
        status != ARES_SUCCESS) {
      channel_ = nullptr;
      onAnswer(status, nullptr);
      return;
    }
    // Another thread's guard may have ended since this one began. c-ares then tries again.
    ares_set_socket_configure_callback(
        channel_, [](ares_socket_t socket, int, void*) { return isStandardDescriptor(socket) ? -1 : 0; },
        nullptr);
    ares_addrinfo_hints hints{};
    hints.ai_socktype = SOCK_STREAM;
    hints.ai_flags = ARES_AI_NUMERICSERV;
    const auto answered = [](void* self, int status, int, ares_addrinfo* found) {
      if (status != ARES_EDESTRUCTION) static_cast<AresResolution*>(self)->onAnswer(status, found);
      if (found != nullptr) ares_freeaddrinfo(found);
    };
    ares_getaddrinfo(channel_, host_.c_str(), concat(address.port).c_str(), &hints, answered, this);
    setTimer();
  }

  ~AresResolution() override {
    sockets_.clear();
    if (channel_ != nullptr) ares_destroy(channel_);
  }

 private:
  struct Socket final : Watcher {
    Socket(AresResolution& resolution, ares_socket_t descriptor) : owner(resolution), socket(descriptor) {}
    void onEvents(uint32_t events) override {
      owner.process((events & ~EPOLLOUT) != 0 ? socket : ARES_SOCKET_BAD,
                    (events & EPOLLOUT) != 0 ? socket : ARES_SOCKET_BAD);
    }
    using Watcher::watch;
    AresResolution& owner;
    ares_socket_t socket;
  };

  void onSocketState(ares_socket_t socket, bool readable, bool writable) {
    if (!readable && !writable) {
      sockets_.erase(socket);
      return;
    }
    const uint32_t events = (readable ? uint32_t{EPOLLIN} : 0) | (writable ? uint32_t{EPOLLOUT} : 0);
    const Status status =
        sockets_.try_emplace(socket, *this, socket).first->second.watch(poller_, socket, events);
    if (!status) finish(status.error());
  }

  void onAnswer(int status, const ares_addrinfo* found) {
    std::vector<SocketAddress> addresses;
    for (const auto* node = found != nullptr ? found->nodes : nullptr; node != nullptr;
         node = node->ai_next) {
      addresses.emplace_back(node->ai_addr, node->ai_addrlen);
    }
    if (!addresses.empty()) return finish(std::move(addresses));
    finish(Error(ErrorCode::Disconnected,
                 concat("cannot resolve ", host_, ": ",
                        ares_strerror(status == ARES_SUCCESS ? ARES_ENODATA : status))));
  }

  void process(ares_socket_t readable, ares_socket_t writable) {
    const StandardDescriptorGuard guard;
    ares_process_fd(channel_, readable, writable);
    setTimer();
  }

  void setTimer() {
    timeval wait{};
    if (ares_timeout(channel_, nullptr, &wait) == nullptr) return;
    loop_.startTimer(*this, std::chrono::seconds(wait.tv_sec) + std::chrono::microseconds(wait.tv_usec));
  }

  // The answer waits for the loop, since c-ares cannot be destroyed from its own callback.
  void finish(Result<std::vector<SocketAddress>> result) {
    if (!result_) result_.emplace(std::move(result));
    loop_.post(*this);
  }

  void run() override {
    if (!result_) return process(ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    if (const Callback callback = std::exchange(callback_, nullptr)) callback(*std::move(result_));
  }

  Loop& loop_;
  Poller& poller_;
  const std::string host_;
  Callback callback_;
  ares_channel channel_ = nullptr;
  std::map<ares_socket_t, Socket> sockets_;
  std::optional<Result<std::vector<SocketAddress>>> result_;
};

}  // namespace

std::unique_ptr<Resolution> resolve(Loop& loop, Poller& poller, const Address& address,
                                    Resolution::Callback callback) {
  return std::make_unique<AresResolution>(loop, poller, address, std::move(callback));
}

}  // namespace errand::detail
