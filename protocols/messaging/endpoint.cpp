#include <errand/protocols/endpoint.h>

#include <errand/protocols/messaging/sending.h>
#include <errand/transport/base/text.h>

namespace errand {

using namespace detail;

namespace {

[[gnu::cold, gnu::noinline]] Future<> noSuchHandlerId(Peer& peer, uint32_t handlerId) {
  return failedSend(peer, ActiveMessages::badHandlerId(handlerId));
}

[[gnu::cold, gnu::noinline]] Future<> headerTooLarge(Peer& peer, Bytes header) {
  return failedSend(peer, tooLarge(header.size(), "maxHeaderBytes", wire::kMaxUserHeaderBytes));
}

}  // namespace

[[gnu::flatten]] Future<> Endpoint::send(uint32_t handlerId, Bytes header, const Source& payload,
                                         const SendOptions& options) const {
  Peer& peer = Peer::of(*this);
  if (handlerId > kMaxHandlerId) [[unlikely]]
    return noSuchHandlerId(peer, handlerId);
  if (header.size() > wire::kMaxUserHeaderBytes) [[unlikely]]
    return headerTooLarge(peer, header);
  return sendMessage(peer, wire::kFirstUserHandler + handlerId, header, payload, options);
}

Future<> Endpoint::send(const ReceiverName& receiver, Bytes header, const Source& payload,
                        const SendOptions& options) const {
  Peer& peer = Peer::of(*this);
  if (Status status = ActiveMessages::check(receiver); !status) return failedSend(peer, status.error());
  if (header.size() > wire::kMaxUserHeaderBytes) return headerTooLarge(peer, header);
  std::byte named[wire::kMaxHeaderBytes];
  ByteWriter out(named);
  out.write(wire::NameHead{receiver.id, receiver.owner.size()});
  out.putPadded(textBytes(receiver.owner));
  out.put(header);
  return sendMessage(peer, wire::kNamed, {named, out.at()}, payload, options);
}

Future<> Endpoint::push(Bytes header, const Source& payload, const SendOptions& options) const {
  Peer& peer = Peer::of(*this);
  if (header.size() > wire::kMaxUserHeaderBytes) return headerTooLarge(peer, header);
  return sendMessage(peer, wire::kPushed, header, payload, options);
}

[[gnu::flatten]] Future<> Endpoint::sendTag(uint64_t tag, const Source& payload,
                                            const SendOptions& options) const {
  return sendMessage(Peer::of(*this), wire::kTagged, bytesOf(tag), payload, options);
}

void Endpoint::abort() const {
  const Peer& peer = Peer::of(*this);
  if (peer.scheduler().inForkedChild()) return;
  peer.connection().abort(Error(ErrorCode::Disconnected, "the endpoint was aborted"));
}

Future<Message> Endpoint::pull() const { return Peer::of(*this).pull(); }
size_t Endpoint::maxHeaderBytes() const { return wire::kMaxUserHeaderBytes; }
Future<> Endpoint::opened() const { return Peer::of(*this).opened(); }
Future<> Endpoint::close() const { return Peer::of(*this).close(); }
Status Endpoint::status() const { return Peer::of(*this).connection().status(); }
uint64_t Endpoint::id() const { return Peer::of(*this).id(); }
const std::string& Endpoint::peerName() const { return Peer::of(*this).name(); }
const std::string& Endpoint::transport() const { return Peer::of(*this).connection().transport(); }
const PeerIdentity& Endpoint::identity() const { return Peer::of(*this).connection().identity(); }
std::string Endpoint::transportReason() const { return Peer::of(*this).connection().transportReason(); }

}  // namespace errand
