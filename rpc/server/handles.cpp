// What the actor's public types do with their IncomingCall and ActorCell.
#include <errand/rpc/server/incoming_call.h>
#include <errand/rpc/server/internal_task.h>

namespace errand {

using namespace detail;

namespace {

// Not a function's static, whose guard a forked child could find taken.
const TraceContext kNoTrace;

}  // namespace

[[gnu::hot]] AnyCall::AnyCall(IncomingCall& call) : call_(&call) {}

IncomingCall& AnyCall::call() const {
  if (!call_) [[unlikely]]
    raiseMisuse("the call has been moved from");
  return static_cast<IncomingCall&>(*call_);
}

void AnyCall::fail(Error error) const { call().fail(std::move(error)); }

const TraceContext& AnyCall::trace() const {
  const TraceContext* trace = call().passedOn.trace;
  return trace != nullptr ? *trace : kNoTrace;
}

TimePoint AnyCall::deadline() const { return call().passedOn.deadline; }

const Metadata& AnyCall::metadata() const { return call().metadata(); }
Metadata& AnyCall::replyMetadata() const { return call().replyMetadata(); }
bool AnyCall::cancelled() const { return call().cancelled(); }
const std::string& AnyCall::peer() const { return call().caller().name(); }
const PeerIdentity& AnyCall::identity() const { return call().identity(); }
[[gnu::hot, gnu::flatten]] capnp::_::StructReader AnyCall::anyParams() const {
  return call().params().rootStruct();
}
[[gnu::hot, gnu::flatten]] capnp::_::StructBuilder AnyCall::anyResults(capnp::_::StructSize size) const {
  return call().results().rootStruct(size);
}
IncomingBulk AnyCall::takeBulk(BulkName name) const {
  ReceivedMessage& params = call().params();
  const uint32_t slot = params.slotOf(name);
  if (PayloadSource* source = slot != 0 ? params.bulk(slot) : nullptr) source->relayed = true;
  return params.takeBulk(call().scheduler(), name, kNever);
}
const BulkName& AnyCall::attachData(SharedBuffer data) const {
  return call().results().attach(std::move(data), true, call().caller().node().nextToken());
}
const BulkName& AnyCall::attachData(BulkSource source) const {
  BulkData data = std::move(source).take();
  if (data.status && data.lent) {
    data.status = Error(ErrorCode::InvalidArgument,
                        "results outlive their handler, so their bulk memory cannot be lent; attach Buffers, "
                        "or give it an owner");
  }
  return call().results().attach(std::move(data), call().caller().node().nextToken());
}

Task<> detail::unimplemented(const AnyCall& call) {
  call.fail(ErrorCode::Unimplemented, "the actor does not implement this method");
  return {};
}

ActorCell& Actor::errand_checkedCell() const {
  if (errand_cell == nullptr) raiseMisuse("an actor has no node in its constructor; use onStart");
  return *errand_cell;
}

Node& Actor::node() const { return errand_checkedCell().node().facade(); }
AnyRef Actor::errand_self() const { return errand_checkedCell().node().referenceTo(errand_checkedCell()); }
void Actor::stopSelf() { errand_checkedCell().stop(); }
void Actor::crash(const Error& why) { errand_checkedCell().crash(why); }

Alarm Actor::errand_setAlarm(Duration wait, bool repeats, std::function<Task<>()> work) {
  ActorCell& cell = errand_checkedCell();
  auto* alarm = new ActorAlarm(cell, wait, repeats, std::move(work));
  Alarm handle;
  handle.alarm_ = Rc<Counted>(alarm);
  cell.addAlarm(*alarm);
  return handle;
}

void Alarm::cancel() {
  if (alarm_) static_cast<ActorAlarm&>(*alarm_).cancel();
}

AnyLocal::AnyLocal(ActorCell& cell) : cell_(&cell), hold_(holdLocally(cell)) {}

ActorCell& AnyLocal::cell() const {
  if (!cell_) raiseMisuse("the handle refers to no actor");
  return static_cast<ActorCell&>(*cell_);
}

void AnyLocal::stop() const { cell().stop(); }
bool AnyLocal::stopped() const { return cell().stopped(); }

AnyRef AnyLocal::anyRef() const { return cell().node().referenceTo(cell()); }

void* AnyLocal::object() const {
  if (stopped()) raiseMisuse("the actor has been stopped");
  if (cell().object() == nullptr) raiseMisuse("the actor is waiting to be restarted");
  return cell().object();
}

}  // namespace errand
