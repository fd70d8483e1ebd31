// The short way through an OutgoingCall, for a plain one: small, made on a channel and outside a handler,
// with no stream, metadata or references. Each step first checks that the long way would do the same, and can
// leave the call to it. One that went this way throughout is kept for the next call.
#include <errand/rpc/client/outgoing_call.h>

namespace errand::detail {

static_assert(sizeof(OutgoingCall) <= 512, "the next size of block is twice that");
// A call keeps a block of this size for its next use.
constexpr size_t kKeptRoomBytes = 128;

bool OutgoingCall::trySendPlain() {
  NodeCore& node = this->node();
  Context& context = node.current();
  CallRoute& route = reference_->route();
  const Duration timeout = ownTimeout(node.loop().options().callTimeout);
  if (extras_ || independent() || node.inForkedChild() || node.seesEveryCall() ||
      context.inheritance() != nullptr || !context.cancellation() || reference_->stream() != nullptr ||
      !route.isChannel() || timeout <= Duration(0) || timeout == kForever) [[unlikely]]
    return false;

  auto& channel = static_cast<Channel&>(route);
  const Bytes message = params_->sealIfSmall();
  if (message.empty()) [[unlikely]]
    return false;
  if (channel.isClearFor(message.size())) [[likely]] {
    if (!tryLaunchPlain(channel, message, timeout)) [[unlikely]]
      return false;
  } else if (!tryQueuePlain(channel, message)) {
    return false;
  }

  // The books are kept while the frame travels.
  std::construct_at(&timeout_, timeout);
  unattended = underWay_ = plainSoFar_ = true;
  retain();
  std::construct_at(&channel_, &channel);
  node.countCalls(1);
  node.madeCalls().begin(meter_, *method_);
  context.adoptNew(*this);
  node.loop().startTimer(*this, timeout);
  params_.reset();
  results_.clearSmall();
  return true;
}

bool OutgoingCall::tryLaunchPlain(Channel& channel, Bytes message, Duration timeout) {
  Session& session = *channel.session();
  if (message.size() > session.connection().peer().maxMessageBytes || session.calls().full() ||
      !session.connection().trust()) [[unlikely]]
    return false;
  // First, or g++ spills a field as four bytes and loads it as eight, which waits for every earlier store.
  const uint32_t encodedTimeout = wire::encodeTimeout(timeout);
  const auto words = headerFor(session.calls().add(*this), channel, encodedTimeout).words();
  header_ = std::bit_cast<wire::CallHeader>(words);
  Outbox& outbox = session.connection().outbox();
  if (!outbox.trySendSync(*this, wire::kCall, bytesOf(words), message)) [[unlikely]] {
    session.calls().remove(header_.call);
    return false;
  }
  session_ = &session;
  outbox_ = &outbox;
  sizeBytes_ = message.size();
  channel.onLaunched(message.size());
  return true;
}

// A long queue leaves the cache, so it keeps a copy of the message, which is a fifth of the builder's size.
bool OutgoingCall::tryQueuePlain(Channel& channel, Bytes message) {
  if (!channel.canQueueBehindWindow(message.size())) return false;
  const size_t roomBytes = sizeof header_ + message.size();
  if (longHeader_.size() < roomBytes)
    longHeader_ = Block(node().loop().blocks(), std::max(roomBytes, kKeptRoomBytes));
  copyBytes(longHeader_.data() + sizeof header_, message);
  queuedPlain_ = true;
  handler = wire::kCall;
  sync = true;
  header = longHeader_.bytes().first(sizeof header_);
  payload = Bytes(longHeader_.bytes().subspan(sizeof header_, message.size()));
  sizeBytes_ = message.size();
  channel.pushBack(*this);
  return true;
}

bool OutgoingCall::tryLaunchQueuedPlain() {
  if (!queuedPlain_ || extras_ || !tryLaunchPlain(*channel_, payload.bytes(), timeLeft())) return false;
  if (longHeader_.size() > kKeptRoomBytes) longHeader_.reset();
  return true;
}

bool OutgoingCall::tryEndPlain(const Arrival& arrival) {
  if (kind_ != CallKind::Plain || active() || !failure_ || params_ || steward_ || extras_ || deliveryEvent_ ||
      !ReceivedMessage::isSmall(arrival)) [[unlikely]]
    return false;
  NodeCore& node = this->node();
  results_.acceptSmall(node.readers(), arrival);
  answered_ = succeeded_ = true;
  underWay_ = false;
  stop();
  node.madeCalls().end(meter_, method_, {});
  leaveSession();
  finish();
  node.countCalls(-1);
  channel_.reset();
  reference_.reset();
  release();
  return true;
}

bool OutgoingCall::tryKeepAsSpare() {
  NodeCore& node = this->node();
  if (!plainSoFar_ || extras_ || deliveryEvent_ || node.inForkedChild() || !node.spareOutgoing().hasRoom())
      [[unlikely]]
    return false;
  const Rc<Scheduler> last = retire();
  node.spareOutgoing().give(*this);
  return true;
}

// Undoes all that the steps above leave behind, but for what sending overwrites, and the last results, which
// it clears.
void OutgoingCall::reuse(NodeCore& node, Reference& reference, const MethodInfo& method) {
  std::construct_at(&params_, node.newMessage(reference.route().sizeHint()));
  renew(node);
  forgetOutcome();
  std::construct_at(&reference_, &reference);
  method_ = &method;
  outbox_ = nullptr;
  std::construct_at(&timeout_);
  answered_ = succeeded_ = queuedPlain_ = plainSoFar_ = false;
  meter_ = {};
}

}  // namespace errand::detail
