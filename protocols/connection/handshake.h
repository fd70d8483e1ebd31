#pragma once

#include <errand/protocols/base/trace.h>
#include <errand/protocols/base/wire.h>
#include <errand/protocols/connection/peer_facts.h>
#include <errand/transport/assembly/transports.h>
#include <errand/transport/loop.h>
#include <errand/transport/tls/tls.h>

namespace errand::detail {

class Engine;

/// What TLS settles about one stream, besides who the peer is.
struct StreamSecurity {
  /// Null if there is no TLS.
  std::unique_ptr<Authentication> authentication;
  /// These are derived from the stream, so only its two ends know them. A later stream that is to replace it
  /// gives the name. The proofs are for a stream that replaces another, and are shown on that one.
  ByteVector name;
  ByteVector ownProof;
  ByteVector peerProof;
};

/// What a handshake settles.
struct Agreement {
  /// The link over the stream that was dialled. It carries the traffic unless there is an upgrade.
  std::unique_ptr<Link> stream;
  std::unique_ptr<Link> upgrade;
  PeerFacts peer;
  PeerIdentity identity;
  StreamSecurity security;
  /// The two ends of the stream. Empty for a peer in this process.
  Address localAddress;
  Address peerAddress;
  /// As the dialler gave it, before it was resolved.
  Address dialled;
  uint16_t version = 0;
  std::string transport;
  /// Why better transports were passed over.
  std::string fallbackReason;
  /// The stream has ended with Parting, so a Goodbye is due on the upgrade.
  bool peerParts = false;
};

/// Brings a connection up: TLS, versions, identity and limits first, then the best transport that proves that
/// it can carry a frame. The dialler leads. The choice of transport is in handshake_transport.cpp.
class Handshake final : public Listed<Handshake>, Immovable {
 public:
  /// Called once, from the loop. It must not destroy the handshake within the call.
  using Callback = std::function<void(Result<Agreement>)>;

  Handshake(Engine& engine, const FrameTrace& trace, Callback callback);
  ~Handshake() { abandon(); }

  void dial(const Address& address, uint64_t wantedIncarnation);
  /// Gets a new stream to the peer of `open`, to replace the one of that name. It chooses no transport.
  void redial(const Agreement& open, const ByteVector& streamName);
  /// With `inHostShare`, the stream's descriptor is one that a connection should not keep.
  void accept(std::unique_ptr<ByteStream> stream, bool inHostShare);
  /// A dialler starts again, since the listener may be about to withdraw those that it began with.
  void onCredentialsChanged();
  /// Closes the links, with no callback.
  void abandon();
  /// Fails it, and tells the peer nothing.
  void fail(const Error& error);
  /// What a dialler waits for.
  std::string describe() const;
  /// What a Reject frame says.
  static Error rejection(Bytes frame);
  static ByteVector rejectionOf(const Error& error);
  /// Whether this side has accepted the peer, and only the transport remains to be chosen.
  bool welcomed() const { return awaiting_ == Awaiting::Offer; }
  /// Whether a dialler has been welcomed by the node that it wanted.
  bool identified() const;
  /// Whether an accepted peer has yet to say anything that this side could answer.
  bool silent() const { return secure_ == nullptr || !secure_->hasAnswered(); }
  /// When the present stream was accepted, or its dial began.
  TimePoint startedAt() const { return startedAt_; }
  /// Handles what has arrived on the stream, which may end the handshake.
  void readArrived() { agreement_.stream->drain(); }

 private:
  enum class Awaiting { Stream, Hello, Welcome, Offer, Ports, Answer, Probe, Nothing };
  struct Fields;

  /// Tells frames from the stream and from the candidate apart.
  class Sink final : public LinkSink {
   public:
    Sink(Handshake& handshake, bool candidate) : handshake_(handshake), candidate_(candidate) {}
    void onFrame(FrameTag tag, Bytes frame) override;
    void onChunk(Bytes, size_t, Bytes) override { onFrame(kChunkBit, {}); }
    void onRoom() override;
    void onLinkFailed(const Error& error) override;

   private:
    Handshake& handshake_;
    const bool candidate_;
  };

  static Error outOfTurn();
  void connect();
  void startAgain();
  bool mayHaveMadeWay(const Error& error) const;
  bool adopt(std::unique_ptr<ByteStream> stream);
  Status secure(std::unique_ptr<ByteStream>& stream);
  Status authorize();
  Status recordSecurity();
  Status deriveProofs(const std::string& transport);
  void onStreamFrame(wire::Kind kind, Bytes frame);
  void onReject(Bytes frame);
  void onParting();
  void onCandidateFrame(wire::Kind kind, Bytes frame);
  void greet(wire::Kind kind, uint16_t oldest, uint16_t newest, uint64_t wantedIncarnation);
  Status readGreeting(Bytes frame);
  void onHello(Bytes frame);
  void refuseCapnpClient();
  void offerNext();
  Status offer(const std::string& transport);
  Status offerLink(const std::string& transport);
  void onOffer(const Fields& offer);
  void onAnswer(const Fields& answer);
  void onPorts(const Fields& answer);

  void connectCandidate();
  void onStreamSelected(const Fields& select);
  Result<Transport*> findTransport(const std::string& name);
  Status createCandidate(const std::string& transport);
  void dropCandidate();
  void onCandidateFailed(const Error& error);
  void passOver(const std::string& transport, std::string_view reason);
  void passOverWithheld();
  bool send(Link& link, wire::Kind kind, Bytes frame);
  void sendOnStream(wire::Kind kind, const Fields& fields);
  void sendOnCandidate(wire::Kind kind);
  void onProbeTimeout();
  void onTimeout();
  void succeed();
  /// Fails it, and tells the peer why.
  void reject(const Error& error);
  void closeLinks();

  // The other addresses of a host name, in handshake_rival.cpp.
  void keepOtherAddresses();
  void startRival();
  /// Whether another address may yet succeed, and will report in this one's place.
  bool leaveToRival(const Error& error);
  Error withRivalFailure(const Error& own, const Error& rivals) const;
  /// The first failure, at this address or a later one, that says more than Disconnected. Null if none does.
  const Error* refusal() const;
  /// Whether an address has accepted the connection and is still in its handshake, or has yet to have its
  /// time.
  bool worthWaiting() const;
  void onRefusalDue();

  Engine& engine_;
  Loop& loop_;
  const FrameTrace& trace_;
  Callback callback_;
  Awaiting awaiting_ = Awaiting::Stream;
  LinkRequest request_{};
  std::unique_ptr<Dial> dial_;
  Address target_;
  ByteVector continues_;
  uint64_t wantedIncarnation_ = 0;
  uint64_t route_ = 0;  // Once a member of a group has redirected this to another.
  Agreement agreement_;
  SecureStream* secure_ = nullptr;  // Within `agreement_.stream`, if there is TLS.
  ByteStream* bytes_ = nullptr;     // Likewise: what its frames are written to.
  ByteVector ownProof_;
  ByteVector peerProof_;
  TimePoint startedAt_;
  bool inHostShare_ = false;
  size_t transportsTried_ = 0;
  size_t pathsTried_ = 0;
  ByteVector peerLinkAddress_;        // While the candidate is not ready to connect to it.
  std::optional<wire::Kind> unsent_;  // Waits for room on the candidate.
  Sink streamSink_{*this, false};
  Sink candidateSink_{*this, true};
  Calling<Timer, Handshake, &Handshake::onTimeout> timer_{*this};
  Calling<Timer, Handshake, &Handshake::onProbeTimeout> probeTimer_{*this};

  bool hasConnected_ = false;
  std::vector<Address> otherAddresses_;
  std::unique_ptr<Handshake> rival_;
  Status failure_;  // Its own, while the rival goes on.
  Status rivalFailure_;
  Calling<Timer, Handshake, &Handshake::startRival> rivalTimer_{*this};
  Calling<Timer, Handshake, &Handshake::onRefusalDue> refusalTimer_{*this};
  Calling<Timer, Handshake, &Handshake::connectCandidate> connectTimer_{*this};
};

}  // namespace errand::detail
