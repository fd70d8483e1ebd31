// How a stock connection takes and sends messages.
#include <errand/protocols/connection/foreign_protocol.h>
#include <errand/rpc/message/small_reader.h>
#include <errand/rpc/stock/connection.h>
#include <errand/transport/base/text.h>

namespace errand::detail::stock {
namespace {

constexpr uint64_t kEnvelopeDepth = 8;
// Replies are written once this much has gathered, without waiting for the end of the turn.
constexpr uint64_t kFlushBytes = 256 << 10;
constexpr Duration kLongestPiggybackWait = std::chrono::milliseconds(5);

}  // namespace

void Connection::onReadable() {
  const Rc<Connection> self(this);
  const Result<size_t> got = stream_.read();
  if (!got) {
    drop(got.error());
  } else if (!status_) {
    stream_.discardInput();
  } else {
    bytesReceived_ += *got;
    signsOfLife_ += *got > 0 ? 1 : 0;
    if (const Status status = takeMessages(); !status) abort(status.error());
  }
  // At once, so that the next call dials again.
  if (!status_) closeTables();
}

Status Connection::takeMessages() try {
  if (!greeted_) {
    if (stream_.unread().size() < kBytesToTellProtocols) return {};
    if (Status status = greet(); !status) return status;
  }
  while (status_) {
    const auto segments = stream_.next();
    if (!segments) return segments.error();
    if (segments->empty()) break;
    ++messagesReceived_;
    dispatch(*segments);
  }
  if (!stream_.unread().empty()) watchForSilence();
  return {};
} catch (const kj::Exception& exception) {
  return Error(ErrorCode::Protocol, concat("a Cap'n Proto RPC message is malformed: ",
                                           printable(exception.getDescription().cStr())));
} catch (...) {
  return currentExceptionAsError();
}

void Connection::dispatch(std::span<const Bytes> segments) {
  SegmentReader reader(segments, kEnvelopeDepth);
  const auto message = reader.getRoot<rpc::Message>();
  switch (message.which()) {
    case rpc::Message::CALL:
      if (answers_.onCall(message.getCall(), segments)) return;
      break;
    case rpc::Message::RETURN:
      return questions_.onReturn(message.getReturn(), segments);
    case rpc::Message::FINISH:
      return answers_.onFinish(message.getFinish());
    case rpc::Message::BOOTSTRAP:
      return answers_.onBootstrap(message.getBootstrap());
    case rpc::Message::RESOLVE:
      return tables_.onResolve(message.getResolve());
    case rpc::Message::RELEASE:
      tables_.onRelease(message.getRelease().getId(), message.getRelease().getReferenceCount());
      return reviewUse();
    case rpc::Message::DISEMBARGO:
      if (tables_.onDisembargo(message.getDisembargo())) return reviewUse();
      break;
    case rpc::Message::UNIMPLEMENTED:
      return onUnimplemented(message.getUnimplemented());
    case rpc::Message::ABORT:
      return onAbort(message.getAbort());
    default:
      break;
  }
  Envelope envelope(blocks());
  envelope.message().initUnimplemented();
  envelope.placeContentIn(envelope.message().asReader());
  const Payload echo(segments);
  send(envelope, &echo);
}

void Connection::onUnimplemented(rpc::Message::Reader echoed) {
  switch (echoed.which()) {
    case rpc::Message::CALL:
      return questions_.onUnimplemented(echoed.getCall().getQuestionId());
    case rpc::Message::BOOTSTRAP:
      return questions_.onUnimplemented(echoed.getBootstrap().getQuestionId());
    case rpc::Message::RESOLVE:
      return tables_.onResolveUnimplemented(echoed.getResolve());
    case rpc::Message::FINISH:
    case rpc::Message::RELEASE:
      return;
    default:
      raiseViolation("the peer does not implement a message that level 1 requires");
  }
}

void Connection::onAbort(rpc::Exception::Reader exception) {
  const Error said = readException(exception);
  // Calls that were under way have merely lost their connection.
  const bool opening = timeout_.running() && bootstrap_ != nullptr;
  const ErrorCode code = !opening                           ? ErrorCode::Disconnected
                         : said.code() == ErrorCode::Failed ? ErrorCode::Protocol
                                                            : said.code();
  drop(Error(code, concat("the peer ended the connection: ", said.message())));
}

void Connection::send(Envelope& envelope, const Payload* content) {
  if (!status_) return;
  const uint64_t before = stream_.queuedBytes();
  stream_.write(envelope, content);
  ++messagesSent_;
  unreadReplyBytes_ += stream_.queuedBytes() - before;
  if (unreadReplyBytes_ >= chargedBytes_ + kFlushBytes) flush();
  flushSoon();
}

uint64_t Connection::sendCall(Envelope& envelope, const Payload& params, bool reflected) {
  if (!status_) return UINT64_MAX;
  if (reflected) {
    send(envelope, &params);
    return stream_.queuedBytes();
  }
  stream_.write(envelope, &params);
  ++messagesSent_;
  const uint64_t end = stream_.queuedBytes();
  // The caller may not run the loop for a while. Those that follow share one write.
  if (!loop().inTurn() && !flushJob_.linked()) flush();
  flushSoon();
  return end;
}

void Connection::sendWithNext(Envelope& envelope) {
  if (!status_) return;
  stream_.write(envelope, nullptr);
  ++messagesSent_;
  if (!flushTimer_.running()) loop().startTimer(flushTimer_, kLongestPiggybackWait);
}

void Connection::flushSoon() {
  if (status_) loop().atTurnEnd(flushJob_);
}

void Connection::onWritable() {
  ++signsOfLife_;
  if (Status status = stream_.flush(); !status) return drop(status.error());
  weighReplies();
}

void Connection::flush() {
  if (!status_) return;
  if (Status status = stream_.blocked() ? Status() : stream_.flush(); !status) return drop(status.error());
  weighReplies();
  if (actor_.empty() && bootstrap_ == nullptr && tables_.empty() && answers_.empty() &&
      !questions_.anyWanted())
    abort(Error(ErrorCode::Disconnected, "nothing uses the connection"));
}

void Connection::weighReplies() {
  if (!status_) return;
  unreadReplyBytes_ = std::min(unreadReplyBytes_, stream_.unsentBytes());
  if (chargedBytes_ != 0) memory().giveForReply(chargedBytes_);
  memory().takeForReply(chargedBytes_ = unreadReplyBytes_);

  const uint64_t limit = options().maxUnreadReplyBytes;
  // Holding handlers back stops neither those that have started, nor refusals.
  if (unreadReplyBytes_ / 2 > limit + options().maxMessageBytes / 2 || memory().repliesOverflow()) {
    return drop(Error(ErrorCode::Overloaded,
                      "the peer has left more replies unread or unfinished than maxUnreadReplyBytes and "
                      "maxMemoryBytes allow"));
  }
  const bool hold = unreadReplyBytes_ >= limit ||
                    (stream_.blocked() && unreadReplyBytes_ > 0 && memory().repliesMustWait(roomJob_));
  if (std::exchange(heldBack_, hold) != hold) setHeldBack(hold);
}

}  // namespace errand::detail::stock
