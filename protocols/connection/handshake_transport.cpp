// The second half of a Handshake: choosing the transport.
#include <errand/protocols/connection/engine.h>
#include <errand/protocols/connection/handshake_fields.h>
#include <errand/transport/base/transport_names.h>
#include <errand/transport/tls/tls.h>

#include <algorithm>

namespace errand::detail {
namespace {

using wire::Kind;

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
  if (Status status = createCandidate(transport); !status) return status;
  sendOnStream(Kind::Offer, {.transport = transport, .address = agreement_.upgrade->address()});
  awaiting_ = Awaiting::Answer;
  return {};
}

void Handshake::onOffer(const Fields& offer) {
  // A dialler offers each transport once, so a peer cannot keep this side making links.
  if (++transportsTried_ > engine_.transports().enabled().size()) return reject(outOfTurn());
  dropCandidate();
  Status status = createCandidate(offer.transport);
  if (status) status = agreement_.upgrade->connect(offer.address);
  if (!status) dropCandidate();
  sendOnStream(Kind::Answer,
               status ? Fields{.address = agreement_.upgrade->address()} : Fields::of(status.error()));
}

void Handshake::onAnswer(const Fields& answer) {
  awaiting_ = Awaiting::Probe;
  if (answer.errorCode != 0) return onCandidateFailed(answer.error());
  if (!agreement_.upgrade)
    return onCandidateFailed(Error(ErrorCode::Failed, "it failed while it was being set up"));
  if (Status status = agreement_.upgrade->connect(answer.address); !status)
    return onCandidateFailed(status.error());
  loop_.startTimer(probeTimer_, loop_.options().connectTimeout / 4);
  sendOnCandidate(Kind::Probe);
}

Status Handshake::createCandidate(const std::string& name) {
  Transport* transport = engine_.transports().find(name);
  if (transport == nullptr) return Error(ErrorCode::Unimplemented, "the peer does not have it enabled");
  if (Status status = deriveProofs(name); !status) return status;
  request_.peers = std::max<size_t>(engine_.connectionCount() - 1, agreement_.peer.connections);
  request_.peerTransports = agreement_.peer.transports;
  auto link = transport->createLink(request_);
  if (!link) return link.error();
  agreement_.transport = name;
  agreement_.upgrade = *std::move(link);
  agreement_.upgrade->setSink(candidateSink_);
  return {};
}

void Handshake::dropCandidate() {
  probeTimer_.stop();
  unsent_.reset();
  engine_.bury(std::move(agreement_.upgrade));
}

void Handshake::onCandidateFailed(const Error& error) {
  dropCandidate();
  if (agreement_.peerParts) return fail(error.withContext("in the handshake"));
  if (awaiting_ != Awaiting::Probe) return;
  passOver(agreement_.transport, error.message());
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
  const Fields fields{.reason = kind == Kind::Select ? agreement_.fallbackReason : "", .proof = ownProof_};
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
