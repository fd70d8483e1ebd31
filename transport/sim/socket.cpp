#include <errand/transport/sim/socket.h>

#include <errand/transport/base/text.h>
#include <errand/transport/sim/stream.h>

namespace errand::detail::sim {
namespace {

constexpr uint16_t kFirstFreePort = 32768;

bool isLoopback(const Address& address) {
  return address.isLoopback() || lowerCase(address.host) == "localhost";
}

std::string keyOf(const Address& address) {
  return address.isUnix ? address.toString() : concat(address.port);
}

uint16_t nextPort(Host& host) {
  return host.lastPort = host.lastPort < kFirstFreePort || host.lastPort == UINT16_MAX ? kFirstFreePort
                                                                                       : host.lastPort + 1;
}

}  // namespace

class Listener final : public Pollable {
 public:
  Listener(std::shared_ptr<Process> process, Address address, Environment::StreamCallback callback)
      : process_(std::move(process)), address_(std::move(address)), callback_(std::move(callback)) {}

  /// The one that works, or null.
  static std::shared_ptr<Listener> find(Host& host, const Address& address) {
    const auto found = host.listeners.find(keyOf(address));
    const auto listener = found == host.listeners.end() ? nullptr : found->second.lock();
    return listener && listener->callback_ && listener->process_->alive() ? listener : nullptr;
  }

  const Address& address() const { return address_; }
  bool reachableFrom(const Host& host) const { return &host == &process_->host() || !isLoopback(address_); }

  void accept(Stream& dialler) {
    const auto stream = Terminal::make<Stream>(process_);
    stream->local = dialler.remote;
    stream->remote = dialler.local;
    Terminal::join(dialler, *stream);
    backlog_.push_back(stream->open());
    process_->notify(*this);
  }

  void close() {
    callback_ = nullptr;
    backlog_.clear();
  }

 private:
  bool ready() const override { return !backlog_.empty(); }
  void dispatch() override {
    auto stream = std::move(backlog_.front());
    backlog_.pop_front();
    callback_(std::move(stream));
  }

  const std::shared_ptr<Process> process_;
  const Address address_;
  Environment::StreamCallback callback_;
  std::deque<std::unique_ptr<ByteStream>> backlog_;
};

namespace {

class Dialler final : public Pollable {
 public:
  Dialler(const std::shared_ptr<Process>& process, Environment::StreamCallback callback)
      : process_(process), stream_(Terminal::make<Stream>(process)), callback_(std::move(callback)) {}

  void start(const Address& address) {
    World& world = process_->world();
    Host& here = process_->host();
    if (address.foreign && (isLoopback(address) || address.isInternal()))
      return finish(Address::foreignRefusal());
    Host* there = isLoopback(address) ? &here : world.findHost(address.host);
    if (there == nullptr)
      return finish(Error(ErrorCode::Disconnected,
                          concat("cannot resolve \"", address.host, "\": no such simulated host")));
    stream_->remote =
        !address.isUnix && address.host == "localhost" ? Address{"127.0.0.1", address.port} : address;
    stream_->local = address.isUnix
                         ? address
                         : Address{isLoopback(address) ? stream_->remote.host : here.name, nextPort(here)};
    world.note(here, "dials stream", stream_->number());
    Wire wire{&world.route(here, *there)};
    world.carry(
        wire, [self = share(*this), there] { self->knock(*there); }, process_->now());
  }

  void close() {
    callback_ = nullptr;
    if (stream_) stream_->close();
  }

 private:
  void knock(Host& there) {
    if (!stream_->working()) return;
    const auto listener = Listener::find(there, stream_->remote);
    const bool accepted = listener && listener->reachableFrom(process_->host());
    if (accepted) listener->accept(*stream_);
    Wire wire{&process_->world().route(there, process_->host())};
    process_->world().carry(wire, [self = share(*this), accepted] {
      self->finish(accepted ? Status()
                            : Error(ErrorCode::Disconnected, "cannot connect: Connection refused"));
    });
  }

  void finish(Status status) {
    status_ = std::move(status);
    finished_ = true;
    process_->notify(*this);
  }

  bool ready() const override { return finished_ && callback_; }
  void dispatch() override {
    const auto callback = std::exchange(callback_, nullptr);
    if (!status_) return callback(status_.error());
    callback(std::exchange(stream_, nullptr)->open());
  }

  const std::shared_ptr<Process> process_;
  std::shared_ptr<Stream> stream_;
  Environment::StreamCallback callback_;
  bool finished_ = false;
  Status status_;
};

struct DialHandle final : Dial {
  explicit DialHandle(std::shared_ptr<Dialler> owned) : dialler(std::move(owned)) {}
  ~DialHandle() override { dialler->close(); }
  const std::shared_ptr<Dialler> dialler;
};

struct AcceptorHandle final : Acceptor {
  AcceptorHandle(World& world, std::shared_ptr<Listener> owned)
      : listener(std::move(owned)), resource(world) {}
  ~AcceptorHandle() override { listener->close(); }
  Address address() const override { return listener->address(); }
  const std::shared_ptr<Listener> listener;
  const Resource resource;
};

}  // namespace

std::unique_ptr<Dial> dial(const std::shared_ptr<Process>& process, const Address& address,
                           Environment::StreamCallback callback) {
  const auto dialler = std::make_shared<Dialler>(process, std::move(callback));
  dialler->start(address);
  return std::make_unique<DialHandle>(dialler);
}

Result<std::unique_ptr<Acceptor>> listen(const std::shared_ptr<Process>& process, const Address& address,
                                         Environment::StreamCallback callback) {
  Host& host = process->host();
  Address bound = address;
  if (bound.host.empty() || bound.host == "0.0.0.0" || bound.host == "::") bound.host = host.name;
  if (!isLoopback(bound) && process->world().findHost(bound.host) != &host)
    return Error(ErrorCode::InvalidArgument, concat("this simulated host is \"", host.name, "\""));
  if (!bound.isUnix && bound.port == 0) {
    for (int tries = 0; tries < kFirstFreePort && (tries == 0 || Listener::find(host, bound)); ++tries)
      bound.port = nextPort(host);
  }
  if (Listener::find(host, bound)) return Error(ErrorCode::Failed, "Address already in use");
  const auto listener = std::make_shared<Listener>(process, bound, std::move(callback));
  host.listeners[keyOf(bound)] = listener;
  return std::unique_ptr<Acceptor>(std::make_unique<AcceptorHandle>(process->world(), listener));
}

}  // namespace errand::detail::sim
