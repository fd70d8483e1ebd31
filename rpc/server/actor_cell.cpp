#include <errand/rpc/server/actor_cell.h>

#include <errand/rpc/core/node_core.h>
#include <errand/rpc/server/incoming_call.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

// Then the other actors get their turn.
constexpr int kCallsPerRun = 128;

}  // namespace

// It holds a reference to itself for as long as it has its actor.
ActorCell::ActorCell(NodeCore& node, std::unique_ptr<Actor> actor, bool reentrant, uint32_t id,
                     uint64_t token)
    : node_(&node), actor_(std::move(actor)), token_(token), id_(id), reentrant_(reentrant) {
  actor_->errand_cell = this;
  retain();
}

ActorCell::~ActorCell() = default;

Status ActorCell::checkAdmission(uint64_t sizeBytes, Bytes chain) const {
  for (ByteReader tokens(chain); holder_ != nullptr && !tokens.rest().empty();) {
    if (const auto token = tokens.read<uint64_t>(); token != 0 && holder_->waitsFor(token)) {
      return Error(ErrorCode::Deadlock, concat("the actor is serial, and its ", holder_->methodName(),
                                               " is waiting for the calls that led to this one"));
    }
  }
  const Options& options = node_->loop().options();
  if (load_.hasRoom(sizeBytes, options.maxMailboxCalls, options.maxMailboxBytes)) [[likely]]
    return {};
  return Error(
      ErrorCode::Overloaded,
      load_.calls() >= options.maxMailboxCalls
          ? concat("the mailbox holds maxMailboxCalls (", options.maxMailboxCalls, ")")
          : concat("the mailbox would pass maxMailboxBytes (", formatBytes(options.maxMailboxBytes), ")"));
}

void ActorCell::admit(IncomingCall& call) {
  load_.take(call.sizeBytes());
  mailbox_.pushBack(call);
  wake();
}

void ActorCell::wake() {
  if (stopped_ ? running_.empty() && actor_ : holder_ == nullptr && !mailbox_.empty())
    node_->loop().post(*this);
}

void ActorCell::onCallEnded(IncomingCall& call) {
  call.Listed<ActorCell>::unlink();
  load_.give(call.sizeBytes());
  if (holder_ == &call) holder_ = nullptr;
  wake();
}

void ActorCell::run() {
  if (stopped_) {
    const RunningScope scope(node_.get(), nullptr);
    if (!running_.empty()) return;
    actor_.reset();
    return release();
  }
  for (int calls = 0; calls < kCallsPerRun; ++calls) {
    IncomingCall* call = holder_ == nullptr ? mailbox_.front() : nullptr;
    if (call == nullptr || !call->ready()) {
      // Whatever changes this wakes it again.
      if (!stopped_) unlink();
      return;
    }
    running_.pushBack(*mailbox_.popFront());
    if (!reentrant_ && !call->reentrant()) holder_ = call;
    call->start();
  }
}

void ActorCell::stop() {
  if (std::exchange(stopped_, true)) return;
  node_->directory().remove(*this);
  const Error stopped(ErrorCode::Cancelled, "the actor was stopped");
  while (IncomingCall* call = mailbox_.front()) call->interrupt(stopped);
  for (IncomingCall& call : running_) call.interrupt(stopped);
  wake();
}

}  // namespace errand::detail
