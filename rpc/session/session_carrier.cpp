#include <errand/rpc/session/session_carrier.h>

#include <errand/rpc/client/stream.h>
#include <errand/rpc/message/metadata_codec.h>
#include <errand/rpc/session/call_send.h>
#include <errand/rpc/session/header_fields.h>
#include <errand/rpc/session/native_message.h>
#include <errand/rpc/session/reference_decoding.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

static_assert(static_cast<uint16_t>(CallKind::OneWay) == wire::kOneWay &&
              static_cast<uint16_t>(CallKind::Streaming) == wire::kStreaming &&
              static_cast<uint16_t>(CallKind::Monitor) == wire::kMonitor);

class StreamEndNotice final : public Counted {
 public:
  StreamEndNotice(Session& session, uint64_t stream) : session_(&session), stream_(stream) {}
  ~StreamEndNotice() override { session_->notify(wire::kEndStream, bytesOf(stream_)); }

 private:
  const Rc<Session> session_;
  const uint64_t stream_;
};

}  // namespace

/// The peer keeps results that have references until it hears Finish, and the call's id is in use until then.
class SessionCarrier::ReplyReferences final : public SessionReferences {
 public:
  ReplyReferences(Session& session, wire::CallName name) : SessionReferences(session), name_(name) {}
  ~ReplyReferences() override {
    session_->notify(wire::kFinish, bytesOf(name_));
    auto& calls = session_->carrier().calls_;
    if (Slot* slot = calls.find(name_.call)) calls.remove(*slot);
  }

 private:
  const wire::CallName name_;
};

inline wire::CallHeader SessionCarrier::headerOf(const Slot& slot, const OutgoingCall& call) {
  return {.interfaceId = call.method().interfaceId,
          .call = slot.id,
          .channel = slot.channelId,
          .timeout = wire::encodeTimeout(call.timeAtActor()),
          .method = call.method().index,
          .flags = static_cast<uint16_t>(slot.kind)};
}

[[gnu::hot, gnu::flatten]] void SessionCarrier::start(Channel& channel, OutgoingCall& call) {
  Connection& connection = connection_;
  const Bytes small = call.smallParams();
  // An empty one wraps round, and so is checked in full too.
  if (isUnlikely(small.size() - 1 >= connection.peer().maxMessageBytes || calls_.full() ||
                 !connection.trust().ok() || connection.state() != Connection::State::Open) &&
      !mayStart(call))
    return;
  const CallKind kind = call.kind();
  const uint64_t sizeBytes = call.sizeBytes();

  Slot& slot = calls_.add();
  slot.call = &call;
  std::construct_at(&slot.channel, &channel);
  slot.send = nullptr;
  slot.sizeBytes = sizeBytes;
  slot.channelId = channel.id();
  slot.kind = kind;
  channel.onStarted(sizeBytes, kind == CallKind::Monitor);
  call.onStarted(*this, slot.id);

  Outbox& outbox = connection.outbox();
  if (isLikely(call.isBare()) && isLikely(outbox.trySend(wire::kCall, headerOf(slot, call), small, true))) {
    slot.message = outbox.sentMessages();
  } else {
    sendWithFields(slot, call);
  }
  connection.watchPeer();
  call.onParamsTaken();
}

bool SessionCarrier::mayStart(OutgoingCall& call) const {
  const Status status = checkMayStart(call);
  if (!status) call.failAttempt(status.error());
  return status.ok();
}

Status SessionCarrier::checkMayStart(const OutgoingCall& call) const {
  if (connection_.state() != Connection::State::Open)
    return connection_.status() ? Error(ErrorCode::Disconnected, "the connection was closed")
                                : connection_.status();
  if (call.sizeBytes() > connection_.peer().maxMessageBytes)
    return tooLarge(call.sizeBytes(), "the peer's maxMessageBytes", connection_.peer().maxMessageBytes);
  if (calls_.full()) return Error(ErrorCode::Overloaded, "the connection has run out of call ids");
  if (!connection_.trust()) return connection_.trust();
  return call.params().hasReferences() ? session_.holds().checkRoomFor(call.params().references()) : Status();
}

[[gnu::hot, gnu::flatten]] void SessionCarrier::sendWithFields(Slot& slot, OutgoingCall& call) {
  wire::CallHeader header = headerOf(slot, call);
  const Bytes small = call.smallParams();
  const auto place = call.streamPlace();
  if (isUnlikely(place.has_value()) && place->number != 0 &&
      call.reference().stream()->hasReached(place->number))
    header.flags |= wire::kCaughtUp;

  HeaderWriter fields(header);
  fields.add(wire::kChain, [&](ByteWriter& out) { call.writeChain(out); });
  fields.addMetadata(call.metadata());
  if (isUnlikely(place.has_value() || small.empty())) addExtras(slot, call, fields);

  Outbox& outbox = connection_.outbox();
  if (isUnlikely(small.empty() || !outbox.trySend(wire::kCall, fields.bytes(), small, true)))
    return sendAsObject(slot, call, fields.bytes());
  slot.message = outbox.sentMessages();
  // Its ack is its end.
  if (isUnlikely(slot.kind == CallKind::OneWay)) awaitAck(slot);
}

void SessionCarrier::addExtras(const Slot& slot, OutgoingCall& call, HeaderWriter& header) {
  if (const auto place = call.streamPlace()) {
    header.addBytes(wire::kStreamPlace, bytesOf(*place));
    Stream& stream = *call.reference().stream();
    if (call.kind() == CallKind::Streaming && stream.connection() != session_.number())
      stream.moveTo(session_.number(), Rc<Counted>(new StreamEndNotice(session_, stream.id())));
  }
  header.addShape(call.params().shape());
  if (call.params().hasReferences())
    offers_.try_emplace(slot.id, session_.holds(), call.params().references());
}

void SessionCarrier::sendAsObject(Slot& slot, OutgoingCall& call, Bytes header) {
  slot.message = 0;
  slot.delivery = Delivery::NotDelivered;
  session_.node().loop().blocks().make<CallSend>(session_, slot)->sendParams(call, header);
}

void SessionCarrier::awaitAck(Slot& slot) {
  connection_.outbox().awaitAck(*session_.node().loop().blocks().make<CallSend>(session_, slot),
                                slot.message);
}

SessionCarrier::Slot* SessionCarrier::slotOf(const OutgoingCall& call) {
  Slot* slot = calls_.find(call.id());
  return slot != nullptr && slot->call == &call ? slot : nullptr;
}

Delivery SessionCarrier::deliveryOf(const Slot& slot) const {
  if (slot.send != nullptr) return slot.send->delivery();
  return slot.message != 0 ? connection_.outbox().deliveryOf(slot.message) : slot.delivery;
}

void SessionCarrier::watchDelivery(OutgoingCall& call) {
  Slot& slot = *slotOf(call);
  if (deliveryOf(slot) == Delivery::Delivered) return call.onDelivered();
  if (slot.send == nullptr && slot.message != 0 && connection_.state() != Connection::State::Closed)
    awaitAck(slot);
}

Delivery SessionCarrier::cancel(OutgoingCall& call) {
  Slot* slot = slotOf(call);
  // Withdrawing its message has failed the attempt, and said what is known.
  if (slot == nullptr) return Delivery::NotDelivered;
  slot->call = nullptr;
  const Delivery known = deliveryOf(*slot);
  if (slot->kind != CallKind::OneWay)
    session_.notify(wire::kCancel, bytesOf(wire::CallName{slot->channelId, slot->id}));
  return known;
}

Rc<Channel> SessionCarrier::bindPromise(const OutgoingCall& parent, const FieldPath& path) {
  const Slot* slot = slotOf(parent);
  if (slot == nullptr || connection_.state() != Connection::State::Open) return {};
  const auto id =
      session_.channelIds().bindPromise({slot->channelId, slot->id}, std::as_bytes(std::span(path)));
  return Rc<Channel>(id ? new NativeChannel(session_, *id) : nullptr);
}

inline OutgoingCall* SessionCarrier::markAnswered(Slot& slot) {
  const Rc<Channel> channel = std::move(slot.channel);
  channel->onAnswered(slot.sizeBytes, slot.kind == CallKind::Monitor);
  session_.channelIds().onMaybeIdle(static_cast<NativeChannel&>(*channel));
  if (isUnlikely(!offers_.empty())) dropOffer(slot.id);
  return std::exchange(slot.call, nullptr);
}

void SessionCarrier::dropOffer(uint32_t id) { offers_.erase(id); }

void SessionCarrier::failSlot(Slot& slot, const Error& error, Delivery delivery) {
  OutgoingCall* call = markAnswered(slot);
  calls_.remove(slot);
  if (call != nullptr) call->failAttempt(error, delivery);
}

void SessionCarrier::onReply(Arrival& arrival) {
  ByteReader reader(arrival.header);
  const auto header = reader.read<wire::ReplyHeader>();
  if (isUnlikely(!reader.ok())) return refuseReply(arrival);
  Slot* slot = calls_.find(header.call);
  if (isUnlikely(slot == nullptr || !slot->channel)) return refuseReply(arrival);

  OutgoingCall* const call = markAnswered(*slot);
  try {
    if (isUnlikely(header.errorCode != 0 || !reader.rest().empty() || !isSmall(arrival)))
      return onReplyWithFields(*slot, call, arrival, header, reader.rest());
    calls_.remove(*slot);
    if (isLikely(call != nullptr)) call->onReply(arrival.payload());
  } catch (const std::bad_alloc&) {
    // The session no longer knows of the call, so its closing will not end it.
    if (call != nullptr) failForShortage(*call);
    throw;
  }
}

void SessionCarrier::refuseReply(Arrival& arrival) {
  arrival.refuse(Error(ErrorCode::Protocol, "the reply answers no call"));
}

void SessionCarrier::failForShortage(OutgoingCall& call) {
  const Error error = currentExceptionAsError();
  call.state() == OutgoingCall::State::Sent ? call.failAttempt(error, Delivery::Delivered) : call.fail(error);
}

void SessionCarrier::onReplyWithFields(Slot& slot, OutgoingCall* answered, Arrival& arrival,
                                       wire::ReplyHeader header, Bytes encoded) {
  HeaderFields fields;
  const bool sound = fields.decode(encoded);
  std::unique_ptr<ReferenceSource> references;
  if (fields.shape.referenceBytes != 0) {
    references = std::make_unique<ReplyReferences>(session_, wire::CallName{slot.channelId, slot.id});
  } else {
    calls_.remove(slot);
  }
  if (answered == nullptr) return;

  OutgoingCall& call = *answered;
  if (!sound) return call.onErrorReply(Error(ErrorCode::Protocol, "the reply's header is malformed"), true);
  if (!fields.metadata.empty()) MetadataAccess::decode(fields.metadata, call.replyMetadata());
  if (header.errorCode != 0) {
    const Error error(errorCodeFromWire(header.errorCode), printable(asText(fields.errorText)));
    return call.onErrorReply(
        error.withApplicationCode(fields.applicationCode, std::string(asText(fields.errorDetails))),
        (header.flags & wire::kNotRun) == 0);
  }
  if (fields.hasSimpleShape() && isSmall(arrival)) return call.onReply(arrival.payload());
  NativeMessage results(arrival, fields.shape);
  results.references = std::move(references);
  call.onReply(results);
}

bool SessionCarrier::onRefused(const Error& error, uint64_t message, uint32_t label) {
  const auto refuses = [message](const Slot& slot) { return slot.channel && slot.message == message; };
  Slot* refused = calls_.find(label);
  if (refused == nullptr || !refuses(*refused)) {
    // The refusal of a reply has no label, and neither has one by a peer that takes no calls.
    refused = nullptr;
    if (label == 0) calls_.forEach([&](Slot& slot) { refused = refuses(slot) ? &slot : refused; });
  }
  if (refused != nullptr && message != 0 && deliveryOf(*refused) != Delivery::Delivered)
    failSlot(*refused, error, Delivery::NotDelivered);
  return refused != nullptr || label != 0;
}

void SessionCarrier::onClosed(const Error& error) {
  calls_.forEach([&](Slot& slot) {
    if (slot.channel) failSlot(slot, error, deliveryOf(slot));
  });
}

CallWaitDetail waitInOutbox(const Outbox& outbox, std::string_view what) {
  const std::string queue = concat(what, " is among ", outbox.queuedMessages(), " queued (",
                                   formatBytes(outbox.queuedBytes()), "), and ");
  if (outbox.blocked()) return {CallWait::Link, queue + "the link is full"};
  return {CallWait::Credit, queue + "the peer has not returned enough credit"};
}

CallWaitDetail SessionCarrier::describeWait(const OutgoingCall& call) {
  const Slot& slot = *slotOf(call);
  if (slot.send != nullptr && slot.send->queued()) return waitInOutbox(connection_.outbox(), "it");
  if (slot.send != nullptr && slot.send->usesMemory())
    return {CallWait::Transfer, "the peer has yet to fetch all of its data"};
  if (deliveryOf(slot) != Delivery::Delivered) return {CallWait::Admission, "sent, and not acknowledged"};
  return {CallWait::Reply, "the peer has admitted it"};
}

}  // namespace errand::detail
