#include <errand/rpc/session/session_server.h>

#include <errand/rpc/message/metadata_codec.h>
#include <errand/rpc/session/header_fields.h>
#include <errand/rpc/session/native_message.h>
#include <errand/rpc/session/reference_decoding.h>
#include <errand/rpc/session/session.h>
#include <errand/transport/base/text.h>

#include <algorithm>

namespace errand::detail {
namespace {

[[gnu::cold, gnu::noinline]] Error malformedCall() { return {ErrorCode::Protocol, "the call is malformed"}; }

}  // namespace

void SessionServer::onCall(Arrival& arrival) {
  if (isUnlikely(arrival.header.size() < sizeof(wire::CallHeader))) return refuse(arrival, malformedCall());
  const auto header = wire::CallHeader::read(arrival.header.data());
  const Bytes fields = arrival.header.subspan(sizeof header);
  Binding* bound = binding(header.channel);
  if (isUnlikely(bound == nullptr)) return refuse(arrival, malformedCall());

  const auto kind = static_cast<CallKind>(header.flags & (wire::kOneWay | wire::kStreaming | wire::kMonitor));
  CallRuntime& node = bound->caller().node();
  const uint64_t sizeBytes = arrival.payloadBytes;
  if (isUnlikely(kind != CallKind::TwoWay || node.draining() || !arrival.connection.trust().ok() ||
                 !bound->window.hasRoom(sizeBytes))) {
    if (const Status status = checkMayAdmit(*bound, kind, sizeBytes); !status)
      return refuse(arrival, status.error());
  }
  // First, since a large call can be answered as it is admitted.
  if (isLikely(kind != CallKind::Monitor)) bound->window.take(sizeBytes);

  const Rc<IncomingCall> call = IncomingCall::make(
      *bound,
      {header.interfaceId, header.call, header.method, kind, sizeBytes, wire::decodeTimeout(header.timeout)});
  const Status status = isLikely(fields.empty() && isSmall(arrival))
                            ? call->admit(arrival.payload())
                            : admitWithFields(*call, arrival, header.flags, fields);
  if (isLikely(status.ok())) return;
  bound->leaveWindow(*call);
  refuse(arrival, status.error());
}

Status SessionServer::checkMayAdmit(const Binding& binding, CallKind kind, uint64_t sizeBytes) const {
  if (std::popcount(static_cast<unsigned>(kind)) > 1) return malformedCall();
  if (session_.node().draining() && !session_.isToMember() && binding.address().name != kHealthName)
    return Error(ErrorCode::Disconnected, "the peer is shutting down");
  if (!session_.connection().trust()) return session_.connection().trust();
  if (kind == CallKind::Monitor || binding.window.hasRoom(sizeBytes)) return {};
  return Error(ErrorCode::Overloaded, "the caller went past windowCalls or windowBytes");
}

[[gnu::hot, gnu::flatten]] Status SessionServer::admitWithFields(IncomingCall& call, Arrival& arrival,
                                                                 uint16_t flags, Bytes encoded) {
  HeaderFields fields;
  if (isUnlikely(!fields.decode(encoded))) return malformedCall();
  if (!fields.metadata.empty()) MetadataAccess::decode(fields.metadata, call.metadata());
  if (!fields.chain.empty()) call.setChain(fields.chain);
  if (!fields.streamPlace.empty())
    call.setStreamPlace(ByteReader(fields.streamPlace).read<wire::StreamPlace>(),
                        (flags & wire::kCaughtUp) != 0);
  return isLikely(fields.hasSimpleShape() && isSmall(arrival)) ? call.admit(arrival.payload())
                                                               : admitLarge(call, arrival, fields.shape);
}

Status SessionServer::admitLarge(IncomingCall& call, Arrival& arrival, MessageShape shape) {
  NativeMessage params(arrival, shape);
  params.fetchBulkFirst = call.kind() == CallKind::OneWay;
  if (shape.referenceBytes != 0) params.references = std::make_unique<SessionReferences>(session_);
  return call.admit(params);
}

void SessionServer::refuse(Arrival& arrival, const Error& why) {
  ByteReader reader(arrival.header);
  const auto header = reader.read<wire::CallHeader>();
  const Binding* bound = reader.ok() ? binding(header.channel) : nullptr;
  arrival.refuse(why, header.call);
  session_.node().events().onRefused(session_.name(), bound != nullptr ? bound->address().name : "", why);
}

bool SessionServer::hasBindings() const {
  return std::ranges::any_of(bindings_,
                             [](const Rc<Binding>& binding) { return static_cast<bool>(binding); });
}

bool SessionServer::add(uint32_t channel, const Rc<Binding>& made) {
  if (channel > bindings_.size() || channel >= session_.node().loop().options().maxActorsPerConnection ||
      binding(channel) != nullptr)
    return false;
  if (channel == bindings_.size()) bindings_.emplace_back();
  bindings_[channel] = made;
  return true;
}

bool SessionServer::onBind(const wire::ActorName& name, Bytes text) {
  return text.size() <= Target::kMaxNameBytes &&
         add(name.channel, Rc(new Binding(session_, Responder::ActorAddress{std::string(asText(text)),
                                                                            name.actor, name.token})));
}

bool SessionServer::onBindPromise(const wire::PromiseName& name, Bytes encodedPath) {
  if (encodedPath.size() > 2 * wire::kMaxPathFields || encodedPath.size() % 2 != 0) return false;
  FieldPath path;
  for (ByteReader fields(encodedPath); !fields.rest().empty();) path.push_back(fields.read<uint16_t>());

  const Binding* parentBinding = binding(name.parent.channel);
  const bool parentIsOpen = parentBinding != nullptr && parentBinding->find(name.parent.call) != nullptr;
  const Rc<Binding> promise(new Binding(session_, std::move(path)));
  if (!add(name.channel, promise)) return false;
  if (parentIsOpen) {
    promises_[name.parent.call].pushBack(*promise);
  } else {
    // These are null if it was refused, or answered with no references.
    promise->keep(session_.replies().unfinishedResults(name.parent.call));
  }
  return true;
}

void SessionServer::keepPromises(IncomingCall& parent) {
  const auto promises = promises_.extract(parent.id());
  while (Binding* promise = promises ? promises.mapped().front() : nullptr)
    promise->keep(parent.sealedResults());
}

void SessionServer::onUnbind(uint32_t channel) {
  // One that still has calls stays, so that a caller cannot escape its window.
  const Binding* bound = binding(channel);
  if (bound != nullptr && bound->window.empty() && bound->calls.empty()) bindings_[channel].reset();
}

void SessionServer::onCancel(const wire::CallName& name) {
  const Binding* bound = binding(name.channel);
  if (IncomingCall* call = bound != nullptr ? bound->find(name.call) : nullptr)
    call->interrupt(Error(ErrorCode::Cancelled, "the caller cancelled it"));
}

void SessionServer::onClosed(const Error& error) {
  for (const Rc<Binding>& binding : std::exchange(bindings_, {})) {
    while (IncomingCall* call = binding ? binding->calls.popFront() : nullptr) call->onCallerGone(error);
  }
}

}  // namespace errand::detail
