#include <errand/protocols/messaging/tags.h>

#include <errand/protocols/messaging/message_access.h>
#include <errand/protocols/messaging/messenger_core.h>
#include <errand/protocols/messaging/tag_offload.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
Error TagReceive::named(const TagPattern& pattern, const Peer* from, const Error& error) {
  return error.withContext(
      concat("receive of tag 0x", formatHex(pattern.tag), from != nullptr ? " from " + from->name() : ""));
}

void TagReceive::match(Peer& from, uint64_t tag, Payload payload) {
  if (matcher_ != nullptr) std::exchange(matcher_, nullptr)->remove(*this);
  setValue(TagInfo{tag, payload.size(), from.endpoint()});
  start(from, std::move(payload));
}

void TagReceive::cancel(const Error& why, Urgency urgency) {
  if (matcher_ != nullptr) {
    std::exchange(matcher_, nullptr)->remove(*this);
    releaseDestination();
    return finish(named(pattern, from_, why).withDelivery(Delivery::NotDelivered));
  }
  // A mere request to cancel must not lose the message that it has.
  if (urgency == Urgency::Now || why.code() != ErrorCode::Cancelled) PostedReceive::cancel(why, urgency);
}

Tags::Tags(MessengerCore& core)
    : core_(core), matcher_(core.loop().blocks(), core.loop().environment().random()) {
  core.engine().setHandler(wire::kTagged, this);
}

Tags::~Tags() = default;

void Tags::offload() { offload_ = std::make_unique<TagOffload>(core_, matcher_); }

[[gnu::flatten]] void Tags::onMessage(Arrival& arrival) {
  if (arrival.header.size() != sizeof(uint64_t)) [[unlikely]]
    return arrival.refuse(Error(ErrorCode::Protocol, "the tag is malformed"));
  Peer* from = core_.admit(arrival);
  if (from == nullptr) [[unlikely]]
    return;
  const QueueKey envelope{ByteReader(arrival.header).read<uint64_t>(), from->id()};
  if (offload_) [[unlikely]] {
    if (offload_->deliver(arrival, *from, envelope)) return;
  } else if (PostedTag* receive = matcher_.findReceive(envelope)) {
    static_cast<TagReceive*>(receive)->match(*from, envelope.tag, Payload::of(arrival));
    return arrival.connection.expectToSend();
  }
  queue(arrival, *from, envelope);
}

void Tags::queue(Arrival& arrival, Peer& from, const QueueKey& envelope) {
  UnexpectedMessage* unexpected = UnexpectedMessage::make(from, &arrival, {}).release();
  from.retain();
  unexpected->envelope = envelope;
  unexpected->setQueue(this);
  matcher_.add(*unexpected);
}

TagPattern Tags::patternOf(const TagFilter& filter) const {
  if (filter.from && filter.from.owner_ != &core_) [[unlikely]]
    raiseMisuse("the filter's endpoint belongs to another worker");
  return {filter.tag, filter.mask, filter.from.peerId_};
}

UnexpectedMessage* Tags::find(const TagPattern& pattern) {
  auto* found = static_cast<UnexpectedMessage*>(matcher_.findMessage(pattern));
  return found != nullptr && core_.scheduler().inForkedChild() ? nullptr : found;
}

Tags::Taken Tags::take(UnexpectedMessage& unexpected) {
  matcher_.remove(unexpected);
  unexpected.setQueue(nullptr);
  Taken taken{Rc(&unexpected.peer()), UnexpectedMessage::Owner(&unexpected)};
  unexpected.peer().release();
  return taken;
}

void Tags::discard(UnexpectedMessage& unexpected) { take(unexpected); }

void Tags::clear() {
  while (UnexpectedTag* message = matcher_.findMessage({.mask = 0}))
    discard(static_cast<UnexpectedMessage&>(*message));
}

Future<TagInfo> Tags::refuseToWait(const TagPattern& pattern, const Peer* from) const {
  const auto why = [&]() -> Error {
    if (core_.scheduler().inForkedChild()) return forkedChildError();
    if (core_.ending()) return core_.destroyedError();
    if (from == nullptr && pattern.source != kAnySource)
      return {ErrorCode::Disconnected, "the endpoint has closed"};
    return from != nullptr && !from->connection().status() ? from->whyNotSend() : core_.noRoomToWait();
  };
  return failedFuture<TagInfo>(core_.scheduler(), TagReceive::named(pattern, from, why()));
}

Rc<TagReceive> Tags::post(const TagPattern& pattern, const Peer* from, const Destination& into,
                          const ReceiveOptions* options) {
  if (offload_) [[unlikely]]
    return offload_->post(pattern, from, into, options);
  auto receive = makeOperation<TagReceive>(&core_.scheduler(), into, options);
  receive->post(matcher_, pattern, from);
  return receive;
}

Future<TagInfo> Tags::receiveUnexpected(UnexpectedMessage& message, const Destination& into,
                                        const ReceiveOptions* options) {
  const auto [from, unexpected] = take(message);
  Payload payload = unexpected->take();
  if (payload.needsOnlyACopy(into, options)) {
    copyBytes(into.bytes().data(), payload.whole);
    return {core_.scheduler(), TagInfo{unexpected->envelope.tag, payload.size(), from->endpoint()}};
  }
  auto receive = makeOperation<TagReceive>(&core_.scheduler(), into, options);
  receive->match(*from, unexpected->envelope.tag, std::move(payload));
  return Future<TagInfo>(std::move(receive));
}

Future<TagInfo> Tags::receive(const TagFilter& filter, const Destination& into,
                              const ReceiveOptions* options) {
  const TagPattern pattern = patternOf(filter);
  if (UnexpectedMessage* found = find(pattern)) return receiveUnexpected(*found, into, options);
  Peer* from = filter.from ? core_.findPeer(pattern.source) : nullptr;
  if (core_.scheduler().inForkedChild() || core_.ending() || !core_.hasRoomToWait(matcher_.receives()) ||
      (filter.from && (from == nullptr || !from->connection().status()))) [[unlikely]]
    return refuseToWait(pattern, from);
  Rc<TagReceive> receive = post(pattern, from, into, options);
  if (from == nullptr) {
    core_.track(*receive);
  } else {
    from->track(*receive);
    from->connection().watchPeer();
  }
  return Future<TagInfo>(std::move(receive));
}

std::optional<TagInfo> Tags::probe(const TagFilter& filter) {
  const UnexpectedMessage* unexpected = find(patternOf(filter));
  if (unexpected == nullptr) return std::nullopt;
  return TagInfo{unexpected->envelope.tag, unexpected->size(), unexpected->peer().endpoint()};
}

std::optional<Message> Tags::claim(const TagFilter& filter) {
  UnexpectedMessage* unexpected = find(patternOf(filter));
  if (unexpected == nullptr) return std::nullopt;
  Taken taken = take(*unexpected);
  return MessageAccess::of(std::move(taken.unexpected));
}

}  // namespace errand::detail
