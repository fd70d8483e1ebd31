#include <errand/protocols/message.h>

#include <errand/protocols/messaging/message_access.h>
#include <errand/protocols/messaging/messenger_core.h>
#include <errand/protocols/payload/checks.h>
#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand {

using namespace detail;

namespace {

template <class T>
Future<T> receiveInto(Peer& from, Payload payload, const Destination& into, const ReceiveOptions& options,
                      Stored<T> value) {
  if (payload.needsOnlyACopy(into, &options)) {
    copyBytes(into.bytes().data(), payload.whole);
    return {from.scheduler(), std::move(value)};
  }
  auto operation = makeOperation<ValueOperation<Stored<T>, PostedReceive>>(&from.scheduler(), into, &options);
  operation->setValue(std::move(value));
  operation->start(from, std::move(payload));
  return Future<T>(std::move(operation));
}

}  // namespace

void MessageAccess::lend(Peer& peer, Arrival& arrival, Bytes header, const Messenger::Handler& handler) {
  Message message;
  message.endpoint_ = peer.endpoint();
  message.header_ = peer.core().copyHeader(header);
  message.inPlace_ = arrival.payload().data();
  message.sizeBytes_ = arrival.payloadBytes;
  message.arrival_ = &arrival;
  message.state_ = arrival.isWhole() ? Message::State::InPlace : Message::State::Undecided;
  try {
    const RunningScope scope(&peer.scheduler(), nullptr);
    handler(message);
  } catch (...) {
    refuseForException(peer, message);
  }
  if (message.state_ == Message::State::Undecided) [[unlikely]]
    discard(message);
}

void MessageAccess::refuseForException(Peer& peer, Message& message) {
  const Error error = peer.scheduler().reportEscapedException();
  if (message.state_ != Message::State::Decided) message.refuse(error);
}

void MessageAccess::discard(Message& message) { message.take().discard(); }

Message MessageAccess::of(UnexpectedMessage::Owner unexpected) {
  Message message;
  unexpected->setQueue(nullptr);
  message.endpoint_ = unexpected->peer().endpoint();
  message.header_ = unexpected->header();
  message.sizeBytes_ = unexpected->size();
  message.tag_ = unexpected->envelope.tag;
  message.unexpected_ = unexpected.release();
  message.state_ = Message::State::Undecided;
  return message;
}

Message::Message(Message&& other) noexcept { adopt(other); }

Message& Message::operator=(Message&& other) noexcept {
  if (this == &other) return *this;
  // A handler's own message must have its ack before another takes its place.
  if (arrival_ != nullptr && state_ == State::Undecided) take().discard();
  if (unexpected_ != nullptr) drop();
  arrival_ = nullptr;
  adopt(other);
  return *this;
}

void Message::adopt(Message& other) {
  endpoint_ = other.endpoint_;
  sizeBytes_ = other.sizeBytes_;
  tag_ = other.tag_;
  const bool decided = std::exchange(other.state_, State::Decided) == State::Decided;
  state_ = decided ? State::Decided : State::Undecided;
  unexpected_ = std::exchange(other.unexpected_, nullptr);
  if (Arrival* arrival = std::exchange(other.arrival_, nullptr)) {
    unexpected_ =
        UnexpectedMessage::make(Peer::of(endpoint_), decided ? nullptr : arrival, other.header_).release();
  }
  header_ = unexpected_ != nullptr ? unexpected_->header() : Bytes();
  other.header_ = {};
}

[[gnu::noinline]] void Message::drop() {
  UnexpectedMessage* unexpected = std::exchange(unexpected_, nullptr);
  if (!Peer::of(endpoint_).scheduler().inForkedChild()) UnexpectedMessage::Destroy()(unexpected);
}

Status Message::checkUndecided() const {
  if (Peer::of(endpoint_).scheduler().inForkedChild()) return forkedChildError();
  if (state_ != State::Decided) return {};
  return Error(ErrorCode::InvalidArgument, "this message has been received, refused or moved already");
}

Payload Message::take() {
  state_ = State::Decided;
  return arrival_ != nullptr ? Payload::of(*arrival_) : unexpected_->take();
}

Future<Buffer> Message::keep(const ReceiveOptions& options) {
  Peer& from = Peer::of(endpoint_);
  if (Status status = checkUndecided(); !status)
    return failedFuture<Buffer>(from.scheduler(), status.error());
  Result<Buffer> buffer = options.memory != nullptr
                              ? allocateIn(*options.memory, sizeBytes_)
                              : from.core().loop().buffers().allocatePrivate(sizeBytes_);
  if (!buffer) {
    refuse(buffer.error().withContext("the receiver has no memory for it"));
    return failedFuture<Buffer>(from.scheduler(),
                                buffer.error().withContext(concat("message from ", from.name())));
  }
  const MutableBytes into = buffer->bytes();
  return receiveInto<Buffer>(from, take(), into, options, *std::move(buffer));
}

Future<> Message::receive(const Destination& into, const ReceiveOptions& options) {
  Peer& from = Peer::of(endpoint_);
  if (Status status = checkUndecided(); !status) return failedFuture<void>(from.scheduler(), status.error());
  return receiveInto<void>(from, take(), into, options, {});
}

void Message::refuse(const Error& why) {
  checkUndecided().value();
  state_ = State::Decided;
  if (arrival_ != nullptr) return arrival_->refuse(why);
  unexpected_->refuse(why);
}

}  // namespace errand
