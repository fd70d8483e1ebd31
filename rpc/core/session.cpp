#include <errand/rpc/core/session.h>

#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/core/node_core.h>
#include <errand/rpc/server/incoming_call.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

/// A copy of a small message that has to wait for the link.
class Notification final : public Send {
 public:
  Notification(uint16_t id, Bytes headerBytes, Bytes payloadBytes) {
    append(bytes_, headerBytes);
    append(bytes_, payloadBytes);
    handler = id;
    protocol = Protocol::Eager;
    header = Bytes(bytes_).first(headerBytes.size());
    payload = Bytes(bytes_).last(payloadBytes.size());
  }

 private:
  void onFinished(const Status&) override { delete this; }
  ByteVector bytes_;
};

}  // namespace

Session::Session(NodeCore& node, Connection& connection, std::string key)
    : node_(&node), connection_(&connection), key_(std::move(key)) {
  retain();
  connection.setObserver(this);
}

Session::~Session() = default;

ConnectionInfo Session::info() const {
  return {connection_->peerName(), connection_->transport(), connection_->transportReason(),
          connection_->identity()};
}

void Session::onOpen() {
  std::vector<Rc<Channel>> channels;
  for (Channel& channel : channels_) channels.emplace_back(&channel);
  for (const auto& channel : channels) channel->onSessionOpen();
}

void Session::onClosed(const Error& error) {
  node_->forget(*this);
  while (Channel* channel = channels_.popFront()) channel->onSessionClosed(error);
  calls_.forEach([&](OutgoingCall& call) { call.onSessionClosed(error); });
  for (const Rc<Binding>& binding : std::exchange(bindings_, {})) {
    while (IncomingCall* call = binding ? binding->calls.popFront() : nullptr) call->onCallerGone(error);
  }
  release();
}

void Session::onMessage(Arrival& arrival) {
  if (arrival.handler == wire::kCall) {
    if (Status status = IncomingCall::admit(*this, arrival); !status) [[unlikely]]
      arrival.refuse(status.error());
  } else if (arrival.handler == wire::kReply) {
    onReply(arrival);
  } else if (arrival.handler != wire::kBind) {
    onCancelOrUnbind(arrival);
  } else if (!onBind(arrival)) {
    // Refusing would not do: the calls that follow would reach the wrong actor.
    connection_->abort(Error(ErrorCode::Protocol, "a channel was bound against the rules"));
  }
}

void Session::onReply(Arrival& arrival) {
  ByteReader reader(arrival.header);
  const auto header = reader.read<wire::ReplyHeader>();
  OutgoingCall* call = calls_.find(header.call);
  if (call == nullptr || !reader.ok()) [[unlikely]] {
    return arrival.refuse(Error(ErrorCode::Protocol, "the reply answers no call"));
  }
  call->onReply(arrival, header.errorCode, reader.rest());
}

bool Session::onBind(const Arrival& arrival) {
  ByteReader reader(arrival.header);
  const auto header = reader.read<wire::BindHeader>();
  if (!reader.ok() || !arrival.isWhole() || arrival.payloadBytes > wire::kMaxActorNameBytes ||
      header.channel > bindings_.size() || header.channel >= node_->loop().options().maxActorsPerConnection ||
      binding(header.channel) != nullptr) {
    return false;
  }
  if (header.channel == bindings_.size()) bindings_.emplace_back();
  bindings_[header.channel] =
      Rc(new Binding(std::string(asText(arrival.payload())), header.actor, header.token));
  return true;
}

void Session::onCancelOrUnbind(const Arrival& arrival) {
  const auto name = ByteReader(arrival.header).read<wire::CallName>();
  Binding* bound = binding(name.channel);
  if (bound == nullptr) return;
  if (arrival.handler == wire::kUnbind) {
    // One that still has calls stays, so that a caller cannot escape its window.
    if (bound->window.empty()) bindings_[name.channel].reset();
    return;
  }
  // Cancels are rare, and mostly of the oldest calls, so a search saves every call an index.
  for (IncomingCall& call : bound->calls) {
    if (call.id() == name.call) return call.interrupt(Error(ErrorCode::Cancelled, "the caller cancelled it"));
  }
}

Result<uint32_t> Session::bind(const Target& target) {
  if (vacantChannelIds_.empty()) {
    if (channelIdsUsed_ >= connection_->peer().maxActors) {
      return Error(ErrorCode::Overloaded,
                   concat("this connection has reached the peer's maxActorsPerConnection (",
                          connection_->peer().maxActors, ")"));
    }
    vacantChannelIds_.push_back(channelIdsUsed_++);
  }
  const uint32_t id = vacantChannelIds_.back();
  vacantChannelIds_.pop_back();
  notify(wire::kBind, bytesOf(wire::BindHeader{id, target.actor, target.token}), textBytes(target.name));
  return id;
}

void Session::unbind(uint32_t channel) {
  notify(wire::kUnbind, bytesOf(wire::CallName{channel, 0}));
  vacantChannelIds_.push_back(channel);
}

void Session::notify(uint16_t handler, Bytes header, Bytes payload) {
  Outbox& outbox = connection_->outbox();
  if (!outbox.trySend(handler, header, payload)) outbox.send(*new Notification(handler, header, payload));
}

Status Session::openReply() {
  const uint64_t limit = node_->loop().options().maxOpenReplies;
  if (openReplies_ >= limit) {
    return Error(ErrorCode::Overloaded,
                 concat("the caller has left maxOpenReplies (", limit, ") large replies unread"));
  }
  ++openReplies_;
  return {};
}

}  // namespace errand::detail
