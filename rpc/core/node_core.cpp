#include <errand/rpc/core/node_core.h>

#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/message/wire.h>
#include <errand/rpc/server/incoming_call.h>
#include <errand/rpc/threads/group_member.h>
#include <errand/rpc/threads/thread_hub.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

NodeCore::NodeCore(const Options& options, std::unique_ptr<Environment> environment)
    : EngineHolder{Rc(new Engine(options, std::move(environment)))},
      Scheduler(heldEngine->loop()),
      lastToken_(loop_.environment().random() | 1) {
  for (uint16_t id = wire::kCall; id <= wire::kLastRpcHandler; ++id) engine().setHandler(id, this);
  prepareHooks();
  loop_.onTrim([this] {
    // First, since they give their readers back.
    spareOutgoing_.trim();
    spareIncoming_.trim();
    builders_.trim();
    readers_.trim();
  });
  engine().onAccepted([this](Connection& connection) { addSession(connection, ""); });
  loop_.environment().setService([this] {
    const Rc<NodeCore> self(this);
    progress();
    return finished_ || loop_.arm();
  });
}

NodeCore::~NodeCore() = default;

void NodeCore::addInterceptor(std::shared_ptr<Interceptor> interceptor) {
  interceptors_.push_back(std::move(interceptor));
  seesEveryCall_ = true;
}

void NodeCore::setTracer(std::shared_ptr<Tracer> tracer) {
  tracer_ = std::move(tracer);
  seesEveryCall_ = tracer_ || !interceptors_.empty();
}

void NodeCore::onTurnedAway(const Arrival& arrival, const Error& why) {
  if (arrival.handler == wire::kCall) events_.onRefused(Session::of(arrival.connection), arrival, why);
}

Result<Address> NodeCore::listen(std::string_view text) {
  auto address = engine().listen(text);
  if (address) noteListening(*address);
  return address;
}

void NodeCore::noteListening(Address address) {
  if (address.host == "::" || address.host == "0.0.0.0")
    address.host = lowerCase(loop_.environment().hostName());
  listening_.push_back(std::move(address));
}

Status NodeCore::applyDialFilter(Address& address) const {
  if (!dialFilter_) return {};
  try {
    if (dialFilter_(address.toString())) {
      address.foreign = false;
      return {};
    }
  } catch (...) {
    return describeException().withContext("the dial filter threw");
  }
  return Error(ErrorCode::PermissionDenied,
               concat("the dial filter does not allow ", printable(address.toString())));
}

Rc<Channel> NodeCore::channelTo(Target target) {
  // However a reference to an actor here was come by, its calls take one channel, and so stay in order.
  if (isOwn(target)) target.addresses.clear();
  Channel*& channel = channels_[target.key()];
  if (channel == nullptr) channel = new Channel(*this, std::move(target));
  return Rc(channel);
}

Rc<Reference> NodeCore::referenceTo(Target target, bool holding) {
  ActorCell* cell = holding ? findOwn(target) : nullptr;
  return Rc(
      new Reference(*channelTo(std::move(target)), cell != nullptr ? holdLocally(*cell) : Rc<Counted>()));
}

void NodeCore::forget(Channel& channel) { channels_.erase(channel.target().key()); }

Session& NodeCore::addSession(Connection& connection, std::string key, std::optional<Address> dialled) {
  auto* session = new Session(*this, connection, std::move(key), std::move(dialled));
  sessions_.pushBack(*session);
  if (connection.dialled()) dialled_[session->key()] = session;
  return *session;
}

Status NodeCore::checkMayConnect() {
  if (drain_.closing() && root().cancellation())
    return Error(ErrorCode::Disconnected, "this node has been drained");
  return root().cancellation();
}

Result<Session*> NodeCore::sessionToSelf() {
  if (Status status = checkMayConnect(); !status) return status.error();
  const auto found = dialled_.find("");
  return found != dialled_.end() ? found->second : &addSession(*engine().connectToSelf(), "");
}

Result<Session*> NodeCore::sessionTo(const Address& address, uint64_t wanted, Duration& wait) {
  if (Status status = checkMayConnect(); !status) return status.error();
  std::string key = address.toString();
  auto found = dialled_.find(key);
  // A connection that this node made for itself may lead where a foreign address must not.
  if (address.foreign && (found == dialled_.end() || !found->second->isOpenToOutside()))
    found = dialled_.find(key += " foreign");
  if (wanted != 0 && (found == dialled_.end() || found->second->connection().peer().incarnation != wanted)) {
    found = dialled_.find(key += concat(" ", wanted));
  }
  if (found != dialled_.end()) return found->second;
  if (wait = backoff_.waitFor(key); wait > Duration(0)) return nullptr;
  if (engine().connectionCount() >= loop_.options().maxConnections) closeAnUnusedSession();
  const auto connection = engine().connect(address, wanted);
  if (!connection) return connection.error();
  return &addSession(**connection, std::move(key), address);
}

// A connection outlives the references that used it, in case more come, until its place is needed.
void NodeCore::closeAnUnusedSession() {
  for (const Session& session : sessions_) {
    if (!session.connection().dialled() || !session.unused()) continue;
    return session.connection().abort(
        Error(ErrorCode::Disconnected, "it was unused, and its place was needed"));
  }
}

void NodeCore::stopReusing(const Session& session) {
  const auto found = dialled_.find(session.key());
  if (found != dialled_.end() && found->second == &session) dialled_.erase(found);
}

void NodeCore::forget(Session& session) {
  session.unlink();
  stopReusing(session);
  drain_.check();
}

[[gnu::hot]] bool NodeCore::progress() {
  if (finished_) return false;
  const Rc<NodeCore> self(this);
  const bool worked = loop_.progress();
  if (shutDownWanted_) [[unlikely]]
    shutDown();
  return worked;
}

template <class Done>
void NodeCore::runUntil(Done done) {
  const Rc<NodeCore> self(this);
  loop_.runUntil([&] { return done() || shutDownWanted_; });
  if (shutDownWanted_) [[unlikely]]
    shutDown();
  // The node is no longer armed, so a host that also drives it must look again.
  loop_.askDriverAgain();
}

void NodeCore::run() {
  runUntil([this] { return stopWanted_.load(std::memory_order_relaxed) && stopWanted_.exchange(false); });
}

void NodeCore::stop() {
  stopWanted_.store(true);
  loop_.environment().wake();
}

[[gnu::hot]] Status NodeCore::waitFor(const Operation& operation) {
  if (loop_.inTurn()) [[unlikely]] {
    return Error(ErrorCode::Deadlock, "wait() would block the node from inside; use co_await or then()",
                 Delivery::Unknown);
  }
  if (operation.done()) return {};
  runUntil([&] { return operation.done(); });
  // Only a task that awaits something foreign can outlast its node.
  return operation.done() ? Status()
                          : Error(ErrorCode::Cancelled, "the node was destroyed", Delivery::Unknown);
}

void NodeCore::shutDown() {
  shutDownWanted_ = true;
  if (loop_.inTurn() || !root().cancellation()) return;
  const Rc<NodeCore> self(this);
  const Error gone(ErrorCode::Cancelled, "the node was destroyed");
  root().cancel(gone);
  directory_.stopAll();
  builtins_.stopAll();
  engine().shutDown(Error(ErrorCode::Disconnected, "the node was destroyed"));
  drain_.cutOff();
  if (groupMember_) groupMember_->stopListening();
  if (threads_) threads_->close();
  do {
    while (loop_.hasJobs()) loop_.progress();
  } while (threads_ && threads_->endOffloaded());
  loop_.flush();
  finished_ = true;
  // They may hold references, which hold this.
  interceptors_.clear();
  setTracer(nullptr);
  dialFilter_ = nullptr;
  groupMember_.reset();
  loop_.environment().setService([] { return true; });
  loop_.askDriverAgain();
}

}  // namespace errand::detail
