#include <errand/rpc/stock/callee.h>

#include <errand/rpc/server/incoming_call.h>
#include <errand/rpc/stock/connection.h>
#include <errand/rpc/stock/proxy.h>

namespace errand::detail::stock {
namespace {

constexpr size_t kMaxUnknownMethods = 64;

}  // namespace

Barrier& Barrier::make(Connection& connection, Callback callback) {
  return *new Barrier(connection, std::move(callback));
}

Barrier::Barrier(Connection& connection, Callback callback)
    : MailboxEntry(connection.node()), connection_(&connection), callback_(std::move(callback)) {
  concurrency = Concurrency::Reentrant;
  connection.tables().countBarriers(1);
}

Barrier::~Barrier() { connection_->tables().countBarriers(-1); }

void Barrier::deliver(const Result<Callee*>& callee) {
  const Result<CallQueue*> queue = callee && (*callee)->hasUnstartedCalls() ? (*callee)->resolve() : nullptr;
  if (!queue || *queue == nullptr) return finish(callee);
  callee_ = Rc(*callee);
  queue_ = Rc(*queue);
  queue_->cell().admit(*this, *queue_);
}

void Barrier::start() {
  queue_->cell().onEntryEnded(*this);
  finish(callee_.get());
}

void Barrier::finish(const Result<Callee*>& callee) {
  callback_(callee);
  delete this;
}

Callee::Callee(Connection& connection, AnyRef ref, Key key)
    : Responder(connection, {}), ref_(std::move(ref)), key_(key) {
  Capability* capability = Capability::of(ref_);
  if (capability == nullptr) return;
  reflected_ = Rc(capability->importOn(connection));
  promise_ = !reflected_ && !capability->settled();
  watcher_.job = this;
  if (promise_) capability->watch(watcher_);
}

Callee::Callee(Connection& connection, std::string name)
    : Responder(connection, {.name = std::move(name)}), hasAddress_(true) {}

Callee::~Callee() {
  if (key_ != nullptr) connection().tables().forgetCallee(key_);
  caller().streams().end(stream_);
}

Connection& Callee::connection() const { return static_cast<Connection&>(caller()); }

AnyRef Callee::reference() {
  if (ref_) return RefAccess::make(RefAccess::reference(ref_).duplicate());
  if (ActorCell* cell = caller().directory().findOrBuiltin(address().name))
    return caller().node().referenceTo(*cell);
  const Rc<Capability> broken = Capability::promised(connection());
  broken->resolve(noActor(address().name));
  return broken->reference();
}

bool Callee::hasUnstartedCalls() const {
  if (promise_ || next_) return true;
  return !calls.empty() && calls.back()->state() == IncomingCall::State::Waiting;
}

void Callee::accept(Waiting& waiting) {
  Callee* last = this;
  while (last->next_) last = last->next_.get();
  if (!last->promise_) return waiting.deliver(last);
  last->waiting_.pushBack(waiting);
  waiting.onParked(*last);
}

void Callee::failWaiting(const Error& why) {
  while (Waiting* waiting = waiting_.popFront()) waiting->deliver(why);
}

void Callee::run() {
  const Rc<Callee> self(this);
  CapTables& tables = connection().tables();
  promise_ = false;
  tables.forgetCallee(std::exchange(key_, nullptr));
  // From here on its calls go to exactly what the peer is told, whatever becomes of that.
  next_ = tables.calleeFor(ref_);
  if (exportId) tables.sendResolve(*exportId, *next_, Capability::of(ref_)->broken());
  while (Waiting* waiting = waiting_.popFront()) next_->accept(*waiting);
}

void Callee::findActor() {
  hasAddress_ = true;
  Directory& directory = caller().directory();
  const auto targetOf = [](const AnyRef& ref) {
    return (*RefAccess::reference(ref).route().channel())->target();
  };
  Target target = targetOf(ref_);
  if (!directory.isOwn(target)) {
    proxy_ = spawnProxy(
        directory, reflected_ ? Capability::pinned(connection(), *reflected_)->reference() : reference());
    if (proxy_) target = targetOf(proxy_);
  }
  setAddress({std::move(target.name), target.actor, target.token});
}

Error Callee::refuseUnknown(uint64_t interfaceId, uint16_t method, const Error& why) {
  unknown_.try_emplace({interfaceId, method}, why);
  if (unknown_.size() > kMaxUnknownMethods) streamStatus_ = why;
  return why;
}

void Callee::reviewUnknown(ActorCell& cell) {
  for (const auto& [key, why] : std::exchange(unknown_, {})) {
    const MethodTable::Method* found = cell.findMethod(key.first, key.second);
    if (found != nullptr && found->bound.info->streaming) streamStatus_ = why;
  }
}

Result<IncomingCall*> Callee::admit(uint32_t id, uint64_t interfaceId, uint16_t method, Payload& params,
                                    const Status& refusal) {
  if (!streamStatus_) return streamStatus_.error();
  if (!hasAddress_) findActor();
  const Result<CallQueue*> queue = resolved() != nullptr ? resolved() : resolve();
  if (!queue) return refuseUnknown(interfaceId, method, queue.error());
  ActorCell& cell = (*queue)->cell();
  if (cell.object() == nullptr)
    return refuseUnknown(interfaceId, method, Error(ErrorCode::Overloaded, "the actor awaits its restart"));
  if (!unknown_.empty()) reviewUnknown(cell);
  if (!streamStatus_) return streamStatus_.error();
  const MethodTable::Method* found = cell.findMethod(interfaceId, method);
  const bool streams = found != nullptr && found->bound.info->streaming;

  const Rc<IncomingCall> call =
      IncomingCall::make(*this, {interfaceId, id, method, streams ? CallKind::Streaming : CallKind::TwoWay,
                                 params.costBytes(), kForever});
  if (streams && stream_ == 0) stream_ = caller().node().nextToken();
  if (streams || streaming_ > 0) call->setStreamPlace({stream_, streamed_}, false);
  if (const Status status = refusal ? params.admitTo(*call) : refusal; !status) {
    if (streams) streamStatus_ = status;
    return status.error();
  }
  streamed_ += streams ? 1 : 0;
  streaming_ += streams ? 1 : 0;
  return call.get();
}

void Callee::reply(IncomingCall& call, Bytes small) {
  // As at a stock server, every call after a failed streaming call fails with its error.
  if (call.error() != nullptr && !streamStatus_) call.fail(streamStatus_.error());
  if (call.kind() == CallKind::Streaming) {
    --streaming_;
    if (call.error() != nullptr) streamStatus_ = *call.error();
  }
  connection().answers().onReply(call, small);
}

}  // namespace errand::detail::stock
