// The second half of a Handshake: choosing the transport.
#include <errand/protocols/connection/engine.h>
#include <errand/protocols/connection/handshake_fields.h>
#include <errand/transport/base/transport_names.h>
#include <errand/transport/tls/tls.h>

#include <algorithm>

namespace errand::detail {
namespace {

using wire::Kind;

constexpr size_t kMostPathRetries = 12;
constexpr Duration kLookUpInterval = std::chrono::milliseconds(2);

bool contains(const std::vector<std::string>& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

}  // namespace

// They show that whoever sends on the candidate holds that end of the secure stream. Empty without TLS.
Status Handshake::deriveProofs(const std::string& transport) {
  if (secure_ == nullptr) return {};
  for (const bool dialler : {true, false}) {
    auto proof = secure_->deriveSecret(concat(dialler ? "dialler " : "listener ", transport));
    if (!proof) return proof.error();
    (dialler == request_.dialling ? ownProof_ : peerProof_) = *std::move(proof);
  }
  return {};
}

void Handshake::onCandidateFrame(Kind kind, Bytes frame) {
  const Fields fields = Fields::decode(frame);
  if (fields.proof != peerProof_) {
    return reject(
        Error(ErrorCode::PermissionDenied,
              concat("the ", agreement_.transport, " link does not lead to the authenticated peer")));
  }
  if (kind == Kind::Probe) return sendOnCandidate(request_.dialling ? Kind::Select : Kind::Probe);
  if (kind != Kind::Select || request_.dialling) return reject(outOfTurn());
  agreement_.fallbackReason = fields.reason;
  succeed();
}

void Handshake::offerNext() {
  const std::vector<std::string>& enabled = engine_.transports().enabled();
  while (transportsTried_ < enabled.size()) {
    const std::string& transport = enabled[transportsTried_++];
    if (transport == kStreamTransportName) passOverWithheld();
    if (!contains(agreement_.peer.transports, transport)) {
      const bool needsConsent = secure_ != nullptr && isRdmaTransport(transport);
      passOver(transport, concat("the peer does not have it enabled",
                                 needsConsent ? " (with TLS, both sides must set allowPlaintextRdma)" : ""));
    } else if (transport == kStreamTransportName) {
      agreement_.transport = transport;
      sendOnStream(Kind::Select, {.reason = agreement_.fallbackReason});
      return succeed();
    } else if (const Status status = offer(transport); !status) {
      passOver(transport, status.error().message());
    } else {
      return;
    }
  }
  if (!contains(enabled, kStreamTransportName)) passOverWithheld();
  reject(Error(ErrorCode::Disconnected,
               concat("no transport works between the two (", agreement_.fallbackReason, ")")));
}

Status Handshake::offer(const std::string& transport) {
  request_.ports.clear();
  request_.failedPaths = 0;
  const auto found = findTransport(transport);
  const auto ports = found ? (*found)->ports(request_) : Result<ByteVector>(found.error());
  if (!ports) return ports.error();
  if (ports->empty()) return offerLink(transport);
  agreement_.transport = transport;
  sendOnStream(Kind::Offer, {.transport = transport});
  awaiting_ = Awaiting::Ports;
  return {};
}

void Handshake::onPorts(const Fields& answer) {
  request_.ports = answer.ports;
  const Status status = answer.errorCode != 0 ? answer.error() : offerLink(std::string(agreement_.transport));
  if (status) return;
  passOver(agreement_.transport, status.error().message());
  offerNext();
}

Status Handshake::offerLink(const std::string& transport) {
  if (Status status = createCandidate(transport); !status) return status;
  Link& link = *agreement_.upgrade;
  sendOnStream(Kind::Offer, {.transport = transport, .address = link.address(), .ports = link.chosenPorts()});
  awaiting_ = Awaiting::Answer;
  return {};
}

void Handshake::onOffer(const Fields& offer) {
  // A peer cannot keep this side making links.
  const size_t transports = engine_.transports().enabled().size();
  if (offer.ports.empty() ? ++transportsTried_ > transports : ++pathsTried_ > kMostPathRetries + transports)
    return reject(outOfTurn());
  dropCandidate();
  request_.ports = offer.ports;
  if (const auto transport = findTransport(offer.transport); transport && offer.address.empty()) {
    const auto ports = (*transport)->ports(request_);
    if (!ports) return sendOnStream(Kind::Answer, Fields::of(ports.error()));
    if (!ports->empty()) return sendOnStream(Kind::Answer, {.ports = *ports});
  }
  if (const Status status = createCandidate(offer.transport); !status)
    return sendOnStream(Kind::Answer, Fields::of(status.error()));
  peerLinkAddress_ = offer.address;
  connectCandidate();
}

void Handshake::onAnswer(const Fields& answer) {
  awaiting_ = Awaiting::Probe;
  if (answer.errorCode != 0) return onCandidateFailed(answer.error());
  if (!agreement_.upgrade)
    return onCandidateFailed(Error(ErrorCode::Failed, "it failed while it was being set up"));
  peerLinkAddress_ = answer.address;
  connectCandidate();
}

void Handshake::connectCandidate() {
  Link& link = *agreement_.upgrade;
  if (!link.readyToConnect(peerLinkAddress_)) return loop_.startTimer(connectTimer_, kLookUpInterval);
  const Status status = link.connect(peerLinkAddress_);
  if (!request_.dialling) {
    sendOnStream(Kind::Answer, status ? Fields{.address = link.address()} : Fields::of(status.error()));
    if (!status) dropCandidate();
    return;
  }
  if (!status) return onCandidateFailed(status.error());
  loop_.startTimer(probeTimer_, loop_.options().connectTimeout / 4);
  sendOnCandidate(Kind::Probe);
}

Result<Transport*> Handshake::findTransport(const std::string& name) {
  Transport* transport = engine_.transports().find(name);
  if (transport == nullptr) return Error(ErrorCode::Unimplemented, "the peer does not have it enabled");
  request_.peers = std::max<size_t>(engine_.connectionCount() - 1, agreement_.peer.connections);
  request_.peerTransports = agreement_.peer.transports;
  return transport;
}

Status Handshake::createCandidate(const std::string& name) {
  const auto transport = findTransport(name);
  if (!transport) return transport.error();
  if (Status status = deriveProofs(name); !status) return status;
  auto link = (*transport)->createLink(request_);
  if (!link) return link.error();
  agreement_.transport = name;
  agreement_.upgrade = *std::move(link);
  agreement_.upgrade->setSink(candidateSink_);
  return {};
}

void Handshake::dropCandidate() {
  probeTimer_.stop();
  connectTimer_.stop();
  unsent_.reset();
  engine_.bury(std::move(agreement_.upgrade));
}

void Handshake::onCandidateFailed(const Error& error) {
  if (!request_.dialling && connectTimer_.running()) sendOnStream(Kind::Answer, Fields::of(error));
  const bool hasAnotherPath = agreement_.upgrade && agreement_.upgrade->leavesAnotherPath(error);
  dropCandidate();
  if (agreement_.peerParts) return fail(error.withContext("in the handshake"));
  if (awaiting_ != Awaiting::Probe) return;
  passOver(agreement_.transport, error.message());
  // The rest of the time is for the other transports.
  const bool hasTime = loop_.remaining(timer_) > loop_.options().connectTimeout / 2;
  if (hasAnotherPath && hasTime && pathsTried_++ < kMostPathRetries) {
    ++request_.failedPaths;
    if (offerLink(std::string(agreement_.transport))) return;
  }
  offerNext();
}

void Handshake::onProbeTimeout() {
  onCandidateFailed(Error(ErrorCode::Failed, concat("it was set up, but carried no frame within ",
                                                    formatDuration(loop_.options().connectTimeout / 4))));
}

void Handshake::passOver(const std::string& transport, std::string_view reason) {
  std::string& all = agreement_.fallbackReason;
  all += concat(all.empty() ? "" : "; ", transport, ": ", reason);
}

void Handshake::passOverWithheld() {
  for (const std::string& name : engine_.transports().withheld()) passOver(name, Transports::kWhyWithheld);
}

void Handshake::sendOnCandidate(Kind kind) {
  const Fields fields{.reason = kind == Kind::Select ? agreement_.fallbackReason : "",
                      .proof = ownProof_,
                      .paddingBytes = kind == Kind::Probe ? agreement_.upgrade->probeBytes() : 0};
  unsent_ = kind;
  if (!send(*agreement_.upgrade, kind, fields.encode())) return;
  unsent_.reset();
  if (kind == Kind::Select) succeed();
}

// The dialler has selected the candidate, used it and left, and none of that can be seen yet.
void Handshake::onParting() {
  agreement_.peerParts = true;
  secure_ = nullptr;
  agreement_.stream->close();
}

void Handshake::onStreamSelected(const Fields& select) {
  if (!contains(engine_.transports().enabled(), kStreamTransportName)) return reject(outOfTurn());
  dropCandidate();
  agreement_.transport = kStreamTransportName;
  agreement_.fallbackReason = select.reason;
  succeed();
}

}  // namespace errand::detail
