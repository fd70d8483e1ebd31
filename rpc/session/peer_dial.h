#pragma once

#include <errand/rpc/references/target.h>
#include <errand/transport/base/timers.h>

#include <functional>
#include <list>
#include <string>

namespace errand::detail {

class Peers;
class Session;

/// Waits for a session to open. It leaves the session's list before it hears.
class SessionWaiter : public Listed<SessionWaiter> {
 public:
  virtual void onSettled(const Status& opened) = 0;

 protected:
  ~SessionWaiter() = default;
};

/// Finds a session to a target. Its addresses are dialled one after another without waiting for each to fail,
/// as in RFC 8305, and the first to finish its handshake wins.
class PeerDial final : Timer {
 public:
  /// Called once, never within `start`. It may destroy the dial.
  using Callback = std::function<void(Result<Session*>)>;

  /// `target` outlives it.
  PeerDial(Peers& peers, const Target& target, Callback callback);

  /// A session that is open already, an error, or null if the callback will tell.
  Result<Session*> start() { return advance(); }
  /// Why each address has not connected, and what went wrong the last time.
  std::string describe() const;
  bool pausing() const;
  /// The sessions that it awaits close once nothing uses them.
  void closeOthersThan(const Session* kept);

 private:
  struct Attempt final : SessionWaiter, Timer {
    Attempt(PeerDial& owner, size_t number) : dial(owner), index(number) {}
    bool underWay() const { return SessionWaiter::linked() || running(); }
    /// Gives a session only if it is open.
    Session* start();
    void onSettled(const Status& opened) override;
    /// Its backoff is over.
    void run() override;

    PeerDial& dial;
    const size_t index;
    Session* session = nullptr;  // While it opens.
    Status failure;              // Of this attempt, or else of the last dial to its address.
  };

  Result<Session*> advance();
  Session* win(Session& session);
  /// An attempt that has ended with the news that the node is gone, or null.
  const Attempt* staleAttempt() const;
  void onStaleDue();
  int rankOf(const Attempt& failed) const;
  Error failure() const;
  void report(const Result<Session*>& outcome);
  void run() override { report(advance()); }

  Peers& peers_;
  const Target& target_;
  Callback callback_;
  std::list<Attempt> attempts_;
  Calling<Timer, PeerDial, &PeerDial::onStaleDue> staleTimer_{*this};
};

}  // namespace errand::detail
