#pragma once

#include <errand/rpc/client/peer_channel.h>
#include <errand/rpc/session/peer_dial.h>
#include <errand/transport/base/timers.h>

#include <memory>
#include <optional>
#include <string>

namespace errand::detail {

class ChannelIds;
class Peers;
class Session;

/// A channel to an actor of another Errand node. It dials, and is bound to a number on its session so that a
/// call carries no name.
class NativeChannel final : public PeerChannel, public Listed<Session>, public Listed<ChannelIds> {
 public:
  NativeChannel(Peers& peers, Target target, ChannelTable& table);
  /// One that has been bound to a promise.
  NativeChannel(Session& session, uint32_t id);

  /// Null until one is open, and between connections.
  Session* session() const { return session_; }
  bool connected() const override { return session_ != nullptr; }
  bool dialling() const override { return dial_ != nullptr; }
  std::optional<Health> askHealth() override;
  uint64_t framesHeard() const override;
  void ping() override;

  std::string where() const override;
  std::string whyUnreachable() const override { return dial_ ? dial_->describe() : ""; }
  Path path() const override;
  std::optional<ConnectionInfo> connection() const override;
  CallWaitDetail describeWait() const override;
  /// Now, or when the backoff allows.
  Status connect() override;
  /// Does nothing if it has a session, or if this one has closed.
  void useSession(Session& session);
  /// New calls wait until those in flight are answered, or for half of `graceTime`, and then dial again.
  void leaveSession();
  /// See `Session::closeWhenUnused`. This covers the sessions that it is dialling too.
  void closeWhenUnused() override;

  // From the session.
  void onSessionClosed(const Error& error);
  /// Whether it can give up its number, and get another when it is next called.
  bool isIdle() const { return allAnswered() && queuedCalls() == 0 && !isPromised(); }
  void onBound(uint32_t id);
  void onUnbound();

 private:
  ~NativeChannel() override;

  Result<Session*> dial();
  void onDialled(const Result<Session*>& outcome);
  void tryOpen() override;
  void onQueueEmptied() override;
  void openAs(uint32_t id);
  void finishLeaving();

  Peers& peers_;
  Session* session_ = nullptr;
  bool bound_ = false;
  std::unique_ptr<PeerDial> dial_;
  Calling<Timer, NativeChannel, &NativeChannel::finishLeaving> leaving_{*this};
};

}  // namespace errand::detail
