#include <errand/rpc/client/channel.h>

#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/core/node_core.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

Status Target::checkName(std::string_view name) {
  const auto allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           std::string_view("_-.:@").find(c) != std::string_view::npos;
  };
  if (!name.empty() && name.size() <= wire::kMaxActorNameBytes &&
      std::all_of(name.begin(), name.end(), allowed))
    return {};
  return Error(ErrorCode::InvalidArgument, concat("bad actor name \"", printable(name), "\": expected 1 to ",
                                                  wire::kMaxActorNameBytes, " letters, digits and _-.:@"));
}

Result<Target> Target::parse(std::string_view text) {
  text = trim(text);
  const size_t slash = text.rfind('/');
  if (slash == text.npos || slash + 1 == text.size()) {
    return Error(ErrorCode::InvalidArgument, concat("bad reference \"", printable(text),
                                                    "\": expected ADDRESS/NAME, as in node1:7000/store"));
  }
  auto address = Address::parsePeer(text.substr(0, slash));
  if (!address) return address.error();
  if (Status status = checkName(text.substr(slash + 1)); !status) return status.error();
  return Target{*std::move(address), std::string(text.substr(slash + 1))};
}

std::string Target::key() const {
  return concat(address ? address->toString() : "", "/",
                name.empty() ? concat("#", actor, ".", token) : name);
}

Channel::Channel(NodeCore& node, Target target) : node_(&node), target_(std::move(target)) {}

Channel::~Channel() = default;

void Channel::dispose() {
  // A child must leave the parent's connections alone.
  if (node_->inForkedChild()) return;
  if (id_) session_->unbind(*id_);
  node_->forget(*this);
  delete this;
}

Status Channel::connect() {
  if (session_ != nullptr) return {};
  const auto session = node_->sessionTo(target_.address);
  if (!session) return session.error();
  session_ = *session;
  session_->attach(*this);
  return {};
}

bool Channel::canLaunch(const OutgoingCall& call) const {
  if (session_ == nullptr || session_->connection().state() != Connection::State::Open) return false;
  const PeerFacts& peer = session_->connection().peer();
  return inFlight_.hasRoom(call.sizeBytes(), peer.windowCalls, peer.windowBytes);
}

Status Channel::submit(OutgoingCall& call) {
  if (queue_.empty() && canLaunch(call)) [[likely]]
    return launch(call);
  if (Status status = connect(); !status) return status;
  const Options& options = node_->loop().options();
  if (!queued_.hasRoom(call.sizeBytes(), options.maxQueuedCalls, options.maxQueuedBytes)) {
    return Error(ErrorCode::Overloaded,
                 queued_.calls() >= options.maxQueuedCalls
                     ? concat("the queue for this actor holds maxQueuedCalls (", options.maxQueuedCalls, ")")
                     : concat("the queue for this actor would pass maxQueuedBytes (",
                              formatBytes(options.maxQueuedBytes), ")"));
  }
  queued_.take(call.sizeBytes());
  queue_.pushBack(call);
  pump();
  return {};
}

Status Channel::launch(OutgoingCall& call) {
  if (!id_) [[unlikely]] {
    const auto id = session_->bind(target_);
    if (!id) return id.error();
    id_ = *id;
  }
  if (Status status = call.checkFor(*session_); !status) [[unlikely]]
    return status;
  inFlight_.take(call.sizeBytes());
  call.launch(*session_);
  return {};
}

void Channel::dequeue(OutgoingCall& call) {
  call.Listed<Channel>::unlink();
  queued_.give(call.sizeBytes());
  // The next may be small enough.
  pump();
}

void Channel::pump() {
  if (std::exchange(pumping_, true)) return;
  const Rc<Channel> self(this);
  while (!queue_.empty() && canLaunch(*queue_.front())) {
    const Rc<OutgoingCall> call(queue_.front());
    dequeue(*call);
    if (Status status = launch(*call); !status) call->fail(status.error());
  }
  pumping_ = false;
}

void Channel::onSessionClosed(const Error& error) {
  const Rc<Channel> self(this);
  session_ = nullptr;
  id_.reset();
  while (OutgoingCall* call = queue_.front()) call->fail(error);
}

}  // namespace errand::detail
