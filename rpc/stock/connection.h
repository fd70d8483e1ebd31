#pragma once

#include <errand/rpc/stock/answers.h>
#include <errand/rpc/stock/message_stream.h>
#include <errand/rpc/stock/questions.h>
#include <errand/transport/tls/tls.h>

namespace errand::detail::stock {

class Bootstrap;
class StockPeers;

/// One connection that speaks Cap'n Proto's own RPC. It opens and closes the stream, and hands each message
/// to one of its three tables. What is sent after it has failed is dropped.
class Connection final : public Caller, public Listed<Connection>, ByteStream::Handler {
 public:
  /// It keeps itself alive until it has closed.
  Connection(StockPeers& peers, std::string peerName, uint64_t number);

  void dial(const Address& address, Bootstrap& bootstrap);
  /// With a refusal, the peer is told only that.
  void accept(std::unique_ptr<ByteStream> stream, std::string actor, const Status& refusal);

  const std::string& name() const override { return name_; }
  std::shared_ptr<const PeerIdentity> identity() override { return identity_; }
  uint64_t number() const { return number_; }
  /// Empty if this node dialled.
  const std::string& bootstrapActor() const { return actor_; }
  const Status& status() const { return status_; }
  /// Whether the peer has spoken, and has been authorised.
  bool greeted() const { return greeted_; }
  bool isOpen() const { return greeted_ && status_; }
  ConnectionInfo info() const { return {name_, "capnp", "", *identity_}; }
  PeerStatistics statistics() const;
  std::string describeOpening() const;
  uint64_t signsOfLife() const { return signsOfLife_; }

  Loop& loop() const { return node().loop(); }
  const Options& options() const { return loop().options(); }
  BlockPool& blocks() const { return loop().blocks(); }
  CapTables& tables() { return tables_; }
  Questions& questions() { return questions_; }
  Answers& answers() { return answers_; }

  void send(Envelope& envelope, const Payload* content = nullptr);
  /// Gives the place in the stream where the call ends. One that is `reflected` is the peer's own, on its way
  /// back. No window bounds those, so they count as replies.
  uint64_t sendCall(Envelope& envelope, const Payload& params, bool reflected);
  /// For a message that is not worth a system call of its own.
  void sendWithNext(Envelope& envelope);
  /// Holds handlers back, or fails, if the peer leaves too much unread or unfinished.
  void weighReplies();
  void watchForSilence();
  /// A connection that this node dialled closes once nothing uses it.
  void reviewUse();

  void onBootstrapAnswered(const Result<AnyRef>& capability);
  void onBootstrapDropped();
  void onCredentialsChanged();

  /// Tells the peer why, and gives it `graceTime` to read that. The tables close at the end of the turn.
  void abort(const Error& why);
  /// At once, and not from within the handling of a message.
  void closeNow(const Error& why);

 private:
  ~Connection() override;

  Status start(std::unique_ptr<ByteStream> stream, const Address* dialled);
  Status greet();
  Status authorize();
  Status takeMessages();
  void dispatch(std::span<const Bytes> segments);
  void onUnimplemented(rpc::Message::Reader echoed);
  void onAbort(rpc::Exception::Reader exception);
  void flushSoon();
  void flush();
  void onBeat();
  void onTimeout();
  /// Fails without a word to the peer.
  void drop(const Error& why);
  void closeTables();
  void closeStream();

  void onReadable() override;
  void onWritable() override;

  StockPeers& peers_;
  const std::string name_;
  const uint64_t number_;
  std::string actor_;
  Bootstrap* bootstrap_ = nullptr;
  std::shared_ptr<const PeerIdentity> identity_;
  std::unique_ptr<Dial> dial_;
  SecureStream* secure_ = nullptr;  // Within `stream_`, if there is TLS.
  std::unique_ptr<Authentication> authentication_;
  MessageStream stream_{loop(), memory()};
  CapTables tables_{*this};
  Questions questions_{*this};
  Answers answers_{*this};

  Status status_;
  Status refusal_;
  bool greeted_ = false;
  bool lingers_ = false;
  bool tablesClosed_ = false;
  bool heldBack_ = false;
  uint64_t unreadReplyBytes_ = 0;
  uint64_t chargedBytes_ = 0;
  uint64_t messagesSent_ = 0;
  uint64_t messagesReceived_ = 0;
  uint64_t bytesReceived_ = 0;
  uint64_t signsOfLife_ = 0;
  uint64_t signsAtBeat_ = 0;
  int silentBeats_ = 0;
  Calling<Job, Connection, &Connection::flush> flushJob_{*this};
  Calling<Job, Connection, &Connection::weighReplies> roomJob_{*this};
  Calling<Job, Connection, &Connection::closeTables> closeJob_{*this};
  Calling<Timer, Connection, &Connection::flush> flushTimer_{*this};
  Calling<Timer, Connection, &Connection::onBeat> beatTimer_{*this};
  Calling<Timer, Connection, &Connection::onTimeout> timeout_{*this};
};

}  // namespace errand::detail::stock
