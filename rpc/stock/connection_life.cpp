// How a stock connection opens, notices silence and closes.
#include <errand/protocols/connection/foreign_protocol.h>
#include <errand/rpc/stock/address.h>
#include <errand/rpc/stock/bootstrap.h>
#include <errand/rpc/stock/connection.h>
#include <errand/rpc/stock/stock_peers.h>
#include <errand/transport/base/text.h>

namespace errand::detail::stock {
namespace {

constexpr int kBeatsPerTimeout = 5;

}  // namespace

Connection::Connection(StockPeers& peers, std::string peerName, uint64_t number)
    : Caller(peers.directory(), peers.budget()),
      peers_(peers),
      name_(std::move(peerName)),
      number_(number),
      identity_(std::make_shared<PeerIdentity>()) {
  retain();
}

Connection::~Connection() = default;

void Connection::dial(const Address& address, Bootstrap& bootstrap) {
  bootstrap_ = &bootstrap;
  loop().startTimer(timeout_, options().connectTimeout);
  dial_ = loop().environment().dial(address, [this, address](Result<std::unique_ptr<ByteStream>> stream) {
    const Status status = stream ? start(*std::move(stream), &address) : stream.status();
    status ? questions_.askForBootstrap() : drop(status.error());
    dial_.reset();
  });
}

void Connection::accept(std::unique_ptr<ByteStream> stream, std::string actor, const Status& refusal) {
  actor_ = std::move(actor);
  refusal_ = refusal;
  if (Status status = start(std::move(stream), nullptr); !status) drop(status.error());
}

Status Connection::start(std::unique_ptr<ByteStream> stream, const Address* dialled) {
  if (Tls* tls = peers_.engine().tls()) {
    auto secured = dialled != nullptr
                       ? tls->dial(loop(), std::move(stream), *dialled)
                       : tls->accept(loop(), std::move(stream), 0,
                                     capnpAbort("this port requires TLS, and the client does not use it"));
    if (!secured) return secured.error();
    secure_ = secured->get();
    stream = *std::move(secured);
  }
  return stream_.open(std::move(stream), *this);
}

std::string Connection::describeOpening() const {
  return dial_ ? dial_->describe() : "the peer accepted the connection, and has not answered the Bootstrap";
}

Status Connection::greet() {
  if (Status status = authorize(); !status) return status;
  if (startsWithErrandHello(stream_.unread())) {
    const Error why(ErrorCode::Protocol,
                    "this port speaks Cap'n Proto RPC, not Errand's protocol: connect to capnp://HOST:PORT");
    stream_.write(errandReject(why));
    status_ = why;
    lingers_ = true;
    return why;
  }
  if (!refusal_) return refusal_;
  greeted_ = true;
  peers_.onGreeted(*this);
  return {};
}

Status Connection::authorize() {
  if (secure_ != nullptr) {
    auto identity = secure_->identity();
    if (!identity) return identity.error();
    auto authentication = secure_->authentication();
    if (!authentication) return authentication.error();
    identity_ = std::make_shared<PeerIdentity>(*std::move(identity));
    authentication_ = *std::move(authentication);
    // The credentials may have been replaced during the handshake.
    const Tls& current = *peers_.engine().tls();
    if (Status status =
            authentication_->usedCredentialsOf(current) ? Status() : authentication_->checkAgainst(current);
        !status)
      return status;
  }
  if (!options().authorize) return {};
  Status allowed;
  try {
    allowed =
        options().authorize({*identity_, std::string_view(name_).substr(kScheme.size()), actor_.empty()});
  } catch (...) {
    allowed = currentExceptionAsError();
  }
  if (allowed) return {};
  return Error(ErrorCode::PermissionDenied, concat("the ", actor_.empty() ? "dialler" : "listener",
                                                   " refused the connection: ", allowed.error().message()));
}

void Connection::onCredentialsChanged() {
  if (!authentication_) return;
  if (Status status = authentication_->checkAgainst(*peers_.engine().tls()); !status) abort(status.error());
}

void Connection::onBootstrapAnswered(const Result<AnyRef>& capability) {
  if (!capability) return abort(capability.error().withContext("the server gave no bootstrap capability"));
  if (!*capability) return abort(Error(ErrorCode::NotFound, "the server's bootstrap capability is null"));
  timeout_.stop();
  if (bootstrap_ != nullptr) bootstrap_->onAnswer(*capability);
}

void Connection::onBootstrapDropped() {
  bootstrap_ = nullptr;
  if (timeout_.running() && status_) drop(Error(ErrorCode::Disconnected, "nothing uses the connection"));
  reviewUse();
}

void Connection::reviewUse() {
  if (actor_.empty() && bootstrap_ == nullptr) flushSoon();
}

void Connection::watchForSilence() {
  if (beatTimer_.running() || !status_ || options().peerTimeout == kForever) return;
  silentBeats_ = 0;
  signsAtBeat_ = signsOfLife_;
  loop().startTimer(beatTimer_, Duration(options().peerTimeout) / kBeatsPerTimeout);
}

// Silence is counted in beats, so that a stall of this node's own counts as one.
void Connection::onBeat() {
  if (questions_.size() == 0 && stream_.unread().empty() && !tables_.awaitsPeer()) return;
  silentBeats_ = std::exchange(signsAtBeat_, signsOfLife_) == signsOfLife_ ? silentBeats_ + 1 : 0;
  if (silentBeats_ >= kBeatsPerTimeout) {
    return drop(Error(ErrorCode::Disconnected, concat("the peer has been silent for peerTimeout (",
                                                      formatDuration(options().peerTimeout), ")")));
  }
  if (silentBeats_ > 0) questions_.ping();
  loop().startTimer(beatTimer_, Duration(options().peerTimeout) / kBeatsPerTimeout);
}

void Connection::onTimeout() {
  closeNow(Error(ErrorCode::Disconnected,
                 concat("could not connect within connectTimeout (", formatDuration(options().connectTimeout),
                        "): ", describeOpening())));
}

void Connection::abort(const Error& why) {
  if (!status_) return;
  Envelope envelope(blocks(), Envelope::kWordsWithText);
  writeException(why, envelope.message().initAbort());
  // Closing a socket that the peer still writes to can destroy what it has yet to read.
  lingers_ = stream_.isOpen() &&
             (why.code() != ErrorCode::Disconnected || !answers_.empty() || stream_.unsentBytes() > 0);
  stream_.write(envelope, nullptr);
  status_ = why;
  loop().atTurnEnd(closeJob_);
}

void Connection::drop(const Error& why) {
  if (status_) status_ = why;
  lingers_ = false;
  loop().atTurnEnd(closeJob_);
}

void Connection::closeNow(const Error& why) {
  const Rc<Connection> self(this);
  abort(why);
  lingers_ = false;
  closeTables();
}

void Connection::closeTables() {
  const Rc<Connection> self(this);
  closeJob_.unlink();
  if (!stream_.flush()) lingers_ = false;
  if (!std::exchange(tablesClosed_, true)) {
    const Error why = status_.error();
    beatTimer_.stop();
    flushTimer_.stop();
    stream_.discardInput();
    if (lingers_) loop().startTimer(timeout_, options().graceTime);
    if (greeted_ || why.code() != ErrorCode::Disconnected) {
      loop().log(why.code() == ErrorCode::Disconnected ? LogLevel::Debug : LogLevel::Info,
                 concat("the connection with ", name_, " has ended: ", why.message()));
    }
    if (Bootstrap* bootstrap = std::exchange(bootstrap_, nullptr)) bootstrap->onClosed(why);
    answers_.close(why);
    questions_.close(why, lingers_ ? stream_.queuedBytes() : stream_.writtenBytes());
    tables_.close(why);
    setHeldBack(false);
  }
  if (!lingers_) closeStream();
}

void Connection::closeStream() {
  if (!Listed<Connection>::linked()) return;
  timeout_.stop();
  flushJob_.unlink();
  dial_.reset();
  secure_ = nullptr;
  stream_.close();
  memory().giveForReply(std::exchange(chargedBytes_, 0));
  peers_.forget(*this);
  release();
}

PeerStatistics Connection::statistics() const {
  return {.connection = number_,
          .peer = name_,
          .transport = "capnp",
          .reason = "",
          .outgoingCalls = questions_.size(),
          .incomingCalls = answers_.unreturned(),
          .queuedBytes = stream_.unsentBytes(),
          .messagesSent = messagesSent_,
          .messagesReceived = messagesReceived_,
          .bcopyBytesSent = stream_.writtenBytes(),
          .eagerBytesReceived = bytesReceived_};
}

}  // namespace errand::detail::stock
