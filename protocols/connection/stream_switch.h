#pragma once

#include <errand/protocols/connection/connection.h>

namespace errand::detail {

/// Moves an open connection from its TLS stream to a new one, and loses no frame.
///
/// The dialler ends its output on the old stream with Switch, and the listener answers likewise. The dialler
/// then starts the new stream with Resume. Neither sends on the new stream until the other has read all of
/// the old, so input never has to wait. Each Switch carries a secret of the new stream, which shows that both
/// streams have the same two ends. Where another link carries the traffic, that flows throughout.
class StreamSwitch final : LinkSink, Timer, Immovable {
 public:
  class Owner {
   public:
    /// The peer has shown that the new stream is its own, and its identity is now that stream's.
    virtual void onSwitched() = 0;
    /// The listener no longer had the new stream, so the old one goes on.
    virtual void onDeclined() = 0;

   protected:
    ~Owner() = default;
  };

  StreamSwitch(Connection& connection, Owner& owner, StreamSecurity security);

  /// Of the stream that the connection is judged by.
  const StreamSecurity& security() const { return security_; }
  /// How many streams came before that one.
  uint64_t generation() const { return generation_; }
  /// Whether this side has sent its Switch, and waits for the peer.
  bool underWay() const { return underWay_; }

  /// The dialler has a new stream.
  void begin(Agreement next);
  /// The listener has one, which it keeps for `connectTimeout`.
  void offer(Agreement next);
  /// False if the peer broke the protocol.
  bool onSwitch(Bytes proof);
  /// False if that is the end of the connection.
  bool onOldStreamEnded();
  void stop();

 private:
  void onFrame(FrameTag tag, Bytes frame) override;
  void onChunk(Bytes, size_t, Bytes) override { onFrame(kChunkBit, {}); }
  void onRoom() override {}
  void onLinkFailed(const Error& error) override;
  void run() override { dropNext(); }

  void keep(Agreement next);
  void dropNext();
  bool proves(Bytes proof) const;
  bool onRequest(Bytes proof);
  bool onAnswer(Bytes proof);
  void sendSwitch(Bytes proof);
  void adoptSecurity();
  void moveOver();

  Connection& connection_;
  Owner& owner_;
  StreamSecurity security_;
  std::unique_ptr<Agreement> next_;
  uint64_t generation_ = 0;
  uint64_t unansweredOffers_ = 0;
  bool underWay_ = false;
};

}  // namespace errand::detail
