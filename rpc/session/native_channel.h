#pragma once

#include <errand/rpc/client/channel.h>
#include <errand/transport/base/timers.h>

#include <optional>
#include <string>

namespace errand::detail {

class ChannelIds;
class Peers;
class Session;

/// A channel to an actor of another Errand node. It dials, and is bound to a number on its session so that a
/// call carries no name.
class NativeChannel final : public Channel, public Listed<Session>, public Listed<ChannelIds>, Timer {
 public:
  NativeChannel(Peers& peers, Target target, ChannelTable& table);
  /// One that has been bound to a promise.
  NativeChannel(Session& session, uint32_t id);

  /// Null between connections.
  Session* session() const { return session_; }
  /// Whether its last connection failed or was lost, and no other has opened.
  bool down() const { return down_; }
  /// It is no longer down if nothing has tried it for longer than any backoff lasts.
  void forgetOldFailure();

  std::string where() const override;
  Path path() const override;
  std::optional<ConnectionInfo> connection() const override;
  CallWaitDetail describeWait() const override;
  /// Now, or when the backoff allows.
  Status connect() override;
  /// Does nothing if it has a session, or if this one has closed.
  void useSession(Session& session);
  /// New calls wait until those in flight are answered, or for half of `graceTime`, and then dial again.
  void leaveSession();

  // From the session.
  void onSessionOpen();
  void onSessionClosed(const Error& error, bool wasOpen);
  /// Whether it can give up its number, and get another when it is next called.
  bool isIdle() const { return allAnswered() && queuedCalls() == 0 && !isPromised(); }
  void onBound(uint32_t id);
  void onUnbound();

 private:
  ~NativeChannel() override;

  Result<Session*> dial();
  void tryOpen() override;
  void onQueueEmptied() override;
  void openAs(uint32_t id);
  void finishLeaving();
  /// A backoff is over.
  void run() override { resume(); }

  Peers& peers_;
  Session* session_ = nullptr;
  bool bound_ = false;
  bool down_ = false;
  TimePoint failedAt_;
  size_t address_ = 0;  // The one that is being tried, or that worked.
  Calling<Timer, NativeChannel, &NativeChannel::finishLeaving> leaving_{*this};
};

}  // namespace errand::detail
