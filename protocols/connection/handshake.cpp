#include <errand/protocols/connection/handshake.h>

#include <errand/protocols/connection/engine.h>
#include <errand/protocols/connection/foreign_protocol.h>
#include <errand/protocols/connection/handshake_fields.h>
#include <errand/transport/accept_limits.h>
#include <errand/transport/base/text.h>
#include <errand/transport/tls/tls.h>

#include <algorithm>

namespace errand::detail {
namespace {

using wire::Kind;

std::string versions(uint16_t oldest, uint16_t newest) {
  return oldest == newest ? concat("version ", oldest) : concat("versions ", oldest, " to ", newest);
}

// It goes in the clear, so that the listener can pass the socket on before anybody starts TLS on it.
Status sendSlip(ByteStream& stream, uint64_t route) {
  RoutingSlip slip{.route = route};
  const iovec whole{&slip, sizeof slip};
  const auto written = stream.write({&whole, 1});
  if (!written || *written == sizeof slip) return written.status();
  return Error(ErrorCode::Overloaded, "a new socket had no room");
}

}  // namespace

Error Handshake::outOfTurn() {
  return {ErrorCode::Protocol, "the peer does not speak Errand's protocol: unexpected frame"};
}

void Handshake::Sink::onFrame(FrameTag tag, Bytes frame) {
  handshake_.trace_.received(tag, frame, frame.size());
  if (candidate_) return handshake_.onCandidateFrame(wire::kindOf(tag), frame);
  handshake_.onStreamFrame(wire::kindOf(tag), frame);
}

void Handshake::Sink::onRoom() {
  if (candidate_ && handshake_.unsent_) handshake_.sendOnCandidate(*handshake_.unsent_);
}

void Handshake::Sink::onLinkFailed(const Error& error) {
  if (candidate_) return handshake_.onCandidateFailed(error);
  if (handshake_.awaiting_ == Awaiting::Welcome && handshake_.engine_.updateCredentials_) {
    handshake_.engine_.updateCredentials_();
    if (handshake_.awaiting_ != Awaiting::Welcome) return;
  }
  if (handshake_.mayHaveMadeWay(error)) return handshake_.startAgain();
  // Any answer in the clear shows a TLS dialler that there is no TLS here.
  if (handshake_.secure_ == nullptr && error.code() == ErrorCode::PermissionDenied)
    return handshake_.reject(error);
  // A dialler may select the candidate, send on it and leave, all before this side looks. If so, the stream
  // goes to the connection, and tells it of its end again.
  if (handshake_.agreement_.upgrade && handshake_.welcomed()) handshake_.agreement_.upgrade->drain();
  if (handshake_.awaiting_ != Awaiting::Nothing) handshake_.fail(error.withContext("in the handshake"));
}

Handshake::Handshake(Engine& engine, const FrameTrace& trace, Callback callback)
    : engine_(engine), loop_(engine.loop()), trace_(trace), callback_(std::move(callback)) {
  loop_.startTimer(timer_, loop_.options().connectTimeout);
}

void Handshake::dial(const Address& address, uint64_t wantedIncarnation) {
  agreement_.dialled = target_ = address;
  wantedIncarnation_ = wantedIncarnation;
  connect();
}

void Handshake::redial(const Agreement& open, const ByteVector& streamName) {
  agreement_.dialled = open.dialled;
  // A host name may lead to another node the next time.
  target_ = open.dialled.isUnix ? open.dialled : open.peerAddress;
  wantedIncarnation_ = open.peer.incarnation;
  continues_ = streamName;
  connect();
}

void Handshake::connect() {
  request_.dialling = true;
  startedAt_ = loop_.now();
  dial_ = loop_.environment().dial(target_, [this](Result<std::unique_ptr<ByteStream>> stream) {
    if (!stream) return fail(stream.error());
    keepOtherAddresses();
    if (Status status = route_ != 0 ? sendSlip(**stream, route_) : Status(); !status)
      return fail(status.error());
    if (!adopt(*std::move(stream))) return;
    greet(Kind::Hello, wire::kOldestVersion, wire::kNewestVersion, wantedIncarnation_);
    awaiting_ = Awaiting::Welcome;
    dial_.reset();
  });
}

void Handshake::accept(std::unique_ptr<ByteStream> stream, bool inHostShare) {
  startedAt_ = loop_.now();
  inHostShare_ = inHostShare;
  if (!adopt(std::move(stream))) return;
  awaiting_ = Awaiting::Hello;
  engine_.handshakes_.enter(*this);
}

bool Handshake::adopt(std::unique_ptr<ByteStream> stream) {
  request_.local = agreement_.localAddress = stream->localAddress();
  request_.peer = agreement_.peerAddress = stream->peerAddress();
  if (Status status = secure(stream); !status) {
    fail(status.error());
    return false;
  }
  bytes_ = stream.get();
  auto link = engine_.transports().linkOver(std::move(stream));
  if (!link) {
    fail(link.error());
    return false;
  }
  agreement_.stream = *std::move(link);
  agreement_.stream->setSink(streamSink_);
  return true;
}

// A secure stream passes no frame in either direction until TLS has authenticated the peer.
Status Handshake::secure(std::unique_ptr<ByteStream>& stream) {
  Tls* tls = engine_.tls();
  if (tls == nullptr) return {};
  const Error refusal(ErrorCode::PermissionDenied,
                      "the peer requires TLS, and this node has no TLS credentials");
  auto secured = request_.dialling ? tls->dial(loop_, std::move(stream), agreement_.dialled)
                                   : tls->accept(loop_, std::move(stream), wire::tagOf(Kind::Reject),
                                                 Fields::of(refusal).encode());
  if (!secured) return secured.error();
  secure_ = secured->get();
  stream = *std::move(secured);
  return {};
}

Status Handshake::recordSecurity() {
  auto identity = secure_->identity();
  if (!identity) return identity.error();
  agreement_.identity = *std::move(identity);
  auto authentication = secure_->authentication();
  if (!authentication) return authentication.error();
  auto name = secure_->deriveSecret("name");
  if (!name) return name.error();
  const bool replaces = !(request_.dialling ? continues_ : agreement_.peer.continues).empty();
  if (Status status = replaces ? deriveProofs("switch") : Status(); !status) return status;
  agreement_.security = {*std::move(authentication), *std::move(name), ownProof_, peerProof_};
  return {};
}

Status Handshake::authorize() {
  if (Status status = secure_ != nullptr ? recordSecurity() : Status(); !status) return status;
  if (!loop_.options().authorize) return {};
  const Address& from = request_.peer.isUnix ? request_.local : request_.peer;
  const std::string address = printable((request_.dialling ? agreement_.dialled : from).toString());
  Status allowed;
  try {
    allowed = loop_.options().authorize({agreement_.identity, address, request_.dialling});
  } catch (...) {
    allowed = currentExceptionAsError();
  }
  if (allowed) return {};
  return Error(ErrorCode::PermissionDenied, concat("the ", request_.dialling ? "dialler" : "listener",
                                                   " refused the connection: ", allowed.error().message()));
}

void Handshake::onStreamFrame(Kind kind, Bytes frame) {
  // A Cap'n Proto message of one segment starts with four zeros, which read as the size of a frame.
  if (awaiting_ == Awaiting::Hello && frame.empty()) return refuseCapnpClient();
  if (kind == Kind::Reject) return onReject(frame);
  if (awaiting_ == Awaiting::Hello && kind == Kind::Hello) return onHello(frame);
  if (awaiting_ == Awaiting::Welcome && kind == Kind::Welcome) {
    if (Status status = readGreeting(frame); !status) return reject(status.error());
    rivalTimer_.stop();
    return continues_.empty() ? offerNext() : succeed();
  }
  if (awaiting_ == Awaiting::Offer && kind == Kind::Offer) return onOffer(Fields::decode(frame));
  if (awaiting_ == Awaiting::Ports && kind == Kind::Answer) return onPorts(Fields::decode(frame));
  if (awaiting_ == Awaiting::Answer && kind == Kind::Answer) return onAnswer(Fields::decode(frame));
  if (awaiting_ == Awaiting::Offer && kind == Kind::Select) return onStreamSelected(Fields::decode(frame));
  if (awaiting_ == Awaiting::Offer && kind == Kind::Parting && agreement_.upgrade) return onParting();
  reject(outOfTurn());
}

void Handshake::refuseCapnpClient() {
  const Error why(ErrorCode::Protocol,
                  "this port speaks Errand's protocol, not Cap'n Proto RPC; the server must also listen on "
                  "capnp://HOST:PORT/NAME");
  ByteVector message = capnpAbort(why.message());
  const iovec whole{message.data(), message.size()};
  (void)bytes_->write({&whole, 1});
  fail(why);
}

// One redirection at most, to the same address, and within the same connectTimeout.
void Handshake::onReject(Bytes frame) {
  const uint64_t route = Fields::decode(frame).route;
  if (route == 0 || route_ != 0 || awaiting_ != Awaiting::Welcome) return fail(rejection(frame));
  route_ = route;
  startAgain();
}

void Handshake::onCredentialsChanged() {
  if (rival_) rival_->onCredentialsChanged();
  // Even before TLS: the listener answers a stream with the credentials that it had when it accepted it.
  if (dial_ || awaiting_ == Awaiting::Welcome) startAgain();
}

// A crowded listener closes streams that are slow to greet it, and cannot say why before TLS is up. It
// closes none sooner than this, which also spaces out the dials.
bool Handshake::mayHaveMadeWay(const Error& error) const {
  return awaiting_ == Awaiting::Welcome && error.code() == ErrorCode::Disconnected &&
         loop_.now() - startedAt_ >= kLeastSilenceGrace;
}

void Handshake::startAgain() {
  awaiting_ = Awaiting::Stream;
  secure_ = nullptr;
  engine_.bury(std::move(agreement_.stream));
  connect();
}

void Handshake::greet(Kind kind, uint16_t oldest, uint16_t newest, uint64_t wantedIncarnation) {
  ByteVector frame;
  append(frame, bytesOf(wire::Greeting{wire::kMagic, oldest, newest, 0}));
  PeerFacts facts = engine_.facts();
  facts.wantedIncarnation = wantedIncarnation;
  facts.continues = continues_;
  facts.connections = engine_.connectionCount() - 1;
  facts.encode(frame);
  send(*agreement_.stream, kind, frame);
}

Status Handshake::readGreeting(Bytes frame) {
  ByteReader reader(frame);
  const auto greeting = reader.read<wire::Greeting>();
  if (greeting.magic != wire::kMagic) return outOfTurn();
  agreement_.version = std::min(greeting.newestVersion, wire::kNewestVersion);
  if (agreement_.version < std::max(greeting.oldestVersion, wire::kOldestVersion)) {
    const std::string own = versions(wire::kOldestVersion, wire::kNewestVersion);
    const std::string other = versions(greeting.oldestVersion, greeting.newestVersion);
    return Error(ErrorCode::Protocol,
                 concat("no common wire version: the dialler speaks ", request_.dialling ? own : other,
                        ", and the listener ", request_.dialling ? other : own));
  }
  auto facts = PeerFacts::decode(reader.rest());
  if (!facts) return facts.error();
  agreement_.peer = *std::move(facts);
  return authorize();
}

void Handshake::onHello(Bytes frame) {
  if (Status status = readGreeting(frame); !status) return reject(status.error());
  const uint64_t wanted = agreement_.peer.wantedIncarnation;
  if (wanted != 0 && wanted != engine_.facts().incarnation) {
    if (const uint64_t route = engine_.router_ ? engine_.router_(wanted) : 0) {
      const Error elsewhere(ErrorCode::Disconnected,
                            "the node that was wanted is another member of this group");
      Fields fields = Fields::of(elsewhere);
      fields.route = route;
      sendOnStream(Kind::Reject, fields);
      return fail(elsewhere);
    }
    return reject(Error(ErrorCode::Stale, "the node that was wanted is no longer at this address"));
  }
  const ByteVector& continues = agreement_.peer.continues;
  if (Status status =
          continues.empty() ? engine_.checkRoomToAccept(inHostShare_) : engine_.checkMayContinue(continues);
      !status)
    return reject(status.error());
  greet(Kind::Welcome, agreement_.version, agreement_.version, 0);
  if (!continues.empty()) return succeed();
  awaiting_ = Awaiting::Offer;
  engine_.handshakes_.leave(*this);
}

bool Handshake::send(Link& link, Kind kind, Bytes frame) {
  if (!link.send(wire::tagOf(kind), frame)) return false;
  trace_.sent(wire::tagOf(kind), frame, frame.size());
  return true;
}

// A new stream always has room for these few frames, unless it has failed, which it reports.
void Handshake::sendOnStream(Kind kind, const Fields& fields) {
  send(*agreement_.stream, kind, fields.encode());
}

void Handshake::onTimeout() {
  const Error* refused = refusal();
  fail(Error(
      refused != nullptr ? refused->code() : ErrorCode::Disconnected,
      concat(awaiting_ == Awaiting::Stream ? "could not connect" : "the peer did not finish the handshake",
             " within connectTimeout (", formatDuration(loop_.options().connectTimeout), ")",
             dial_ || rival_ ? ": " + describe() : "")));
}

void Handshake::succeed() {
  Agreement agreement = std::move(agreement_);
  abandon();
  callback_(std::move(agreement));
}

void Handshake::reject(const Error& error) {
  if (agreement_.stream && error.code() != ErrorCode::Disconnected)
    sendOnStream(Kind::Reject, Fields::of(error));
  fail(error);
}

Error Handshake::rejection(Bytes frame) { return Fields::decode(frame).error(); }
ByteVector Handshake::rejectionOf(const Error& error) { return Fields::of(error).encode(); }

void Handshake::fail(const Error& error) {
  if (leaveToRival(error)) return;
  const bool timedOut = !timer_.running();
  abandon();
  callback_(rivalFailure_ || timedOut ? error : withRivalFailure(error, rivalFailure_.error()));
}

void Handshake::abandon() {
  timer_.stop();
  rivalTimer_.stop();
  refusalTimer_.stop();
  if (rival_) rival_->abandon();
  closeLinks();
}

void Handshake::closeLinks() {
  awaiting_ = Awaiting::Nothing;
  engine_.handshakes_.leave(*this);
  dial_.reset();
  secure_ = nullptr;
  dropCandidate();
  engine_.bury(std::move(agreement_.stream));
}

}  // namespace errand::detail
