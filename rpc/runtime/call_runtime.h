#pragma once

#include <errand/protocols/async/scheduler.h>
#include <errand/rpc/interceptor.h>
#include <errand/rpc/message/built_message.h>
#include <errand/rpc/message/small_reader.h>
#include <errand/rpc/observe/call_meters.h>
#include <errand/rpc/observe/events.h>
#include <errand/rpc/ref.h>
#include <errand/rpc/references/target.h>
#include <errand/rpc/runtime/call_cache.h>
#include <errand/rpc/task.h>
#include <errand/rpc/tracing.h>
#include <errand/transport/loop.h>

#include <memory>
#include <vector>

namespace errand {
class Node;
}  // namespace errand

namespace errand::detail {

class ActorCell;

/// What the calls of one node share, on either side and whatever carries them.
class CallRuntime : public Scheduler {
 public:
  /// The Node that user code sees.
  virtual Node& facade() = 0;
  /// The first keeps an owned actor alive.
  virtual AnyRef referenceTo(ActorCell& cell) = 0;
  virtual AnyRef referenceTo(Target target) = 0;

  BuiltMessage::Handle newMessage(const SizeHint& hint) { return BuiltMessage::make(loop_, builders_, hint); }
  SmallReader::Pool& readers() { return readers_; }
  CallCache<OutgoingCall>& outgoingCache() { return outgoingCache_; }
  CallCache<IncomingCall>& incomingCache() { return incomingCache_; }

  const std::vector<std::shared_ptr<Interceptor>>& interceptors() const { return interceptors_; }
  void addInterceptor(std::shared_ptr<Interceptor> interceptor);
  const std::shared_ptr<Tracer>& tracer() const { return tracer_; }
  void setTracer(std::shared_ptr<Tracer> tracer);
  /// Whether an interceptor or a tracer must see every call.
  bool seesEveryCall() const { return seesEveryCall_; }

  CallMeters& madeCalls() { return madeCalls_; }
  CallMeters& servedCalls() { return servedCalls_; }
  Events& events() { return events_; }

  /// Unique among the calls that any chain will meet.
  uint64_t nextToken() { return lastToken_ += 2; }

  /// Whether `Loop::recentTime` is too rough to count a timeout of this length from.
  static bool needsExactTime(Duration timeout) { return timeout < 16 * kShortTime; }

  /// Calls that this node has made and that have not ended; and calls that it has admitted and whose replies
  /// have not gone. Monitors may never end, and so do not count.
  void countOutgoing(int change) { count(outgoing_, change); }
  void countIncoming(int change) { count(incoming_, change); }
  int64_t incomingCalls() const { return incoming_; }
  int64_t callsUnderWay() const { return incoming_ + outgoing_; }

  bool draining() const { return drainJob_ != nullptr; }
  /// From now on, `job` is posted whenever a call or a connection ends.
  void startDraining(Job& job) { drainJob_ = &job; }
  void checkDrain() {
    if (isUnlikely(draining())) loop_.post(*drainJob_);
  }

 protected:
  explicit CallRuntime(Loop& loop);
  /// Frees what has not been needed since the last call.
  void trimPools() {
    builders_.trim();
    readers_.trim();
  }
  /// They may hold references, which hold this.
  void dropObservers();

 private:
  void count(int64_t& calls, int change) {
    calls += change;
    if (change < 0) checkDrain();
  }

  BuiltMessage::Pool builders_;
  SmallReader::Pool readers_{loop_.options().maxNestingDepth};
  std::vector<std::shared_ptr<Interceptor>> interceptors_;
  std::shared_ptr<Tracer> tracer_;
  bool seesEveryCall_ = false;
  int64_t outgoing_ = 0;
  int64_t incoming_ = 0;
  Job* drainJob_ = nullptr;
  uint64_t lastToken_;
  Events events_{loop_};
  CallMeters madeCalls_{loop_, CallSide::Made};
  CallMeters servedCalls_{loop_, CallSide::Served};
  CallCache<OutgoingCall> outgoingCache_;
  CallCache<IncomingCall> incomingCache_;
};

}  // namespace errand::detail
