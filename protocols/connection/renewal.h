#pragma once

#include <errand/protocols/connection/stream_switch.h>

namespace errand::detail {

/// Keeps a TLS connection in step with the credentials of both sides.
///
/// The dialler gets a new stream whenever its own change, or the listener asks. Credentials may be withdrawn
/// while that is under way, so a withdrawal starts with a pause, in which no message starts or is delivered.
/// If the pause brings no new credentials, `Connection::trust` fails, and `graceTime` ends the connection.
class Renewal final : StreamSwitch::Owner, Immovable {
 public:
  Renewal(Connection& connection, StreamSecurity security);

  StreamSwitch& streams() { return streams_; }
  bool delaysClose() const { return streams_.underWay() || hasDeferred(); }

  /// Runs no user code.
  void onCredentialsChanged();
  // Frames from the peer.
  void onRedial(uint64_t generation);
  void onDistrust(uint64_t generation, const Error& why);

  /// Keeps a frame until the pause is over.
  void defer(FrameTag tag, Bytes frame);
  bool hasDeferred() const { return !deferred_.empty(); }
  /// Hands over what was deferred, since replies may be among it.
  void onPeerGone();
  void stop();

 private:
  struct Deferred {
    uint32_t sizeBytes;
    FrameTag tag;
  };
  /// Something that one side has said of the stream of one generation.
  struct Said {
    std::optional<uint64_t> of;
    // The listener is one stream ahead while its Switch is on the way.
    bool holdsIn(uint64_t generation) const { return of && *of >= generation; }
  };

  void onSwitched() override;
  void onDeclined() override;

  uint64_t plausible(uint64_t generation) const;
  void judge();
  void update();
  /// Fails while either side has withdrawn the credentials of the present stream.
  Status trust() const;
  bool wantsNewStream() const;
  bool defers() const;
  void startPause();
  void endPause();
  void tell(Said& said, wire::Kind kind, const Status& why);
  void redial();
  void dropHandshake();
  void onRedialFailed(const Error& error);
  void replay();
  void onGraceOver();

  Connection& connection_;
  Loop& loop_;
  StreamSwitch streams_;
  std::unique_ptr<Handshake> handshake_;
  uint32_t failedRedials_ = 0;
  Status ownTrust_;
  Status peerTrust_;
  Said peerDistrusts_;
  Said peerAsked_;
  Said toldDistrust_;
  Said asked_;
  ByteVector deferred_;
  Calling<Timer, Renewal, &Renewal::update> pause_{*this};
  Calling<Timer, Renewal, &Renewal::update> backoff_{*this};
  Calling<Timer, Renewal, &Renewal::onGraceOver> grace_{*this};
  Calling<Job, Renewal, &Renewal::replay> replayJob_{*this};
};

}  // namespace errand::detail
