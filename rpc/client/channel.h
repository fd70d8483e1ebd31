#pragma once

#include <errand/rpc/client/lookahead.h>
#include <errand/rpc/client/route.h>
#include <errand/rpc/core/window.h>
#include <errand/transport/base/job.h>
#include <errand/transport/base/timers.h>

namespace errand::detail {

class Session;

/// The way from this node to one actor. It keeps calls in order, within the actor's window, and queues the
/// rest. References and calls keep it alive.
class Channel final : public CallRoute, public Listed<Channel>, Timer {
 public:
  Channel(NodeCore& node, Target target);
  /// One that has been bound to a promise, and so is of use only on that session.
  Channel(Session& session, uint32_t id);

  const Target& target() const { return target_; }
  bool isPromised() const { return promised_; }
  /// Null between connections.
  Session* session() const { return session_; }
  uint32_t id() const { return *id_; }
  uint64_t queuedCalls() const { return queued_.calls(); }
  uint64_t callsInFlight() const { return inFlight_.calls(); }

  /// Whether its last connection failed or was lost, and no other has opened.
  bool down() const { return down_; }
  /// It is no longer down if nothing has tried it for longer than any backoff lasts.
  void forgetOldFailure();

  /// Starts connecting, now or when the backoff allows, unless it has a session.
  Status connect();
  /// Does nothing if it has a session, or if this one has closed.
  void useSession(Session& session);
  /// New calls wait until those in flight are answered, or for half of `graceTime`, and then dial again.
  void leaveSession();

  Status submit(OutgoingCall& call) override;
  Result<Channel*> channel() override { return this; }
  std::string where() const override;

  void dequeue(OutgoingCall& call);
  /// Takes every call out of the queue.
  std::vector<Rc<OutgoingCall>> takeQueue();
  /// While a gate is shut, calls queue. Opening it puts calls ahead of those.
  void shutGate() { ++shutGates_; }
  bool gateIsShut() const { return shutGates_ > 0; }
  void openGate(std::span<const Rc<OutgoingCall>> first);

  /// Whether a call of this size may go straight to the session, bypassing `submit`. It then tells
  /// `onLaunched`.
  bool isClearFor(uint64_t sizeBytes) const;
  void onLaunched(uint64_t sizeBytes) { inFlight_.take(sizeBytes); }
  /// The same for going straight to `pushBack`, behind calls that wait for the window.
  bool canQueueBehindWindow(uint64_t sizeBytes) const;
  void pushBack(OutgoingCall& call);
  /// A launched call has had its answer.
  void onAnswered(const OutgoingCall& call);
  void onSessionOpen();
  void onSessionClosed(const Error& error, bool wasOpen);

 private:
  ~Channel() override;
  void dispose() override;
  Result<Session*> dial();
  void run() override;
  [[gnu::noinline]] Status enqueue(OutgoingCall& call);
  void remove(OutgoingCall& call);
  void leaveIfDrained();
  void finishLeaving();
  bool isOpen() const;
  bool windowHasRoom(uint64_t sizeBytes) const;
  bool canLaunch(const OutgoingCall& call) const;
  [[gnu::noinline]] Status launch(OutgoingCall& call);
  [[gnu::noinline]] void pump();

  Session* session_ = nullptr;
  std::optional<uint32_t> id_;  // Once it is bound on this session.
  Window inFlight_;
  Window queued_;
  List<OutgoingCall, Channel> queue_;
  uint32_t shutGates_ = 0;
  bool pumping_ = false;
  bool down_ = false;
  TimePoint failedAt_;
  size_t address_ = 0;  // The one that is being tried, or that worked.
  const bool promised_ = false;
  Lookahead lookahead_;
  Calling<Job, Channel, &Channel::pump> pumpJob_{*this};
  Calling<Timer, Channel, &Channel::finishLeaving> leaving_{*this};
  const Target target_;
};

}  // namespace errand::detail
