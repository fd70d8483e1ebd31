#pragma once

#include <errand/protocols/connection/engine.h>
#include <errand/rpc/builtin/builtins.h>
#include <errand/rpc/cluster/backoff.h>
#include <errand/rpc/core/drain.h>
#include <errand/rpc/core/session.h>
#include <errand/rpc/core/spare_calls.h>
#include <errand/rpc/message/built_message.h>
#include <errand/rpc/message/small_reader.h>
#include <errand/rpc/node.h>
#include <errand/rpc/observe/call_meters.h>
#include <errand/rpc/observe/events.h>

#include <atomic>
#include <unordered_map>

namespace errand::detail {

class GroupMember;
class IncomingCall;
class OutgoingCall;
class ThreadHub;
struct Seat;

/// Holds the engine, which must outlive the Scheduler that uses its loop.
struct EngineHolder {
  Rc<Engine> heldEngine;
};

/// What a Node is. It outlives the Node, shut down, for as long as any handle refers to it.
class NodeCore final : EngineHolder, public Scheduler, MessageHandler {
 public:
  NodeCore(const Options& options, std::unique_ptr<Environment> environment);

  Node& facade() { return facade_; }
  Engine& engine() const { return *heldEngine; }
  Directory& directory() { return directory_; }
  Builtins& builtins() { return builtins_; }
  BuiltMessage::Handle newMessage(const SizeHint& hint) { return BuiltMessage::make(loop_, builders_, hint); }
  SmallReader::Pool& readers() { return readers_; }
  SpareCalls<OutgoingCall>& spareOutgoing() { return spareOutgoing_; }
  SpareCalls<IncomingCall>& spareIncoming() { return spareIncoming_; }
  const std::vector<std::shared_ptr<Interceptor>>& interceptors() const { return interceptors_; }
  void addInterceptor(std::shared_ptr<Interceptor> interceptor);
  const std::shared_ptr<Tracer>& tracer() const { return tracer_; }
  void setTracer(std::shared_ptr<Tracer> tracer);
  /// Whether an interceptor or a tracer must see every call.
  bool seesEveryCall() const { return seesEveryCall_; }
  CallMeters& madeCalls() { return madeCalls_; }
  CallMeters& servedCalls() { return servedCalls_; }
  Events& events() { return events_; }
  DialBackoff& backoff() { return backoff_; }
  const auto& channels() const { return channels_; }
  Drain& drain() { return drain_; }
  bool draining() const { return drain_.started(); }
  /// Unique among the calls that any chain will meet.
  uint64_t nextToken() { return lastToken_ += 2; }
  uint64_t nextSessionNumber() { return ++sessionsMade_; }

  uint64_t incarnation() const { return engine().facts().incarnation; }
  bool isOwn(const Target& target) const { return target.incarnation == incarnation(); }
  ActorCell* findOwn(const Target& target) const {
    return isOwn(target) ? directory_.find(target.actor, target.token) : nullptr;
  }
  Result<Address> listen(std::string_view address);
  void noteListening(Address address);
  bool hasListened() const { return !listening_.empty(); }
  void advertise(std::vector<Address> addresses) { advertised_ = std::move(addresses); }
  const std::vector<Address>& advertisedAddresses() const { return advertised_ ? *advertised_ : listening_; }
  void setDialFilter(std::function<bool(std::string_view)> allow) { dialFilter_ = std::move(allow); }
  /// For an address that came in a message. One that the filter allows no longer counts as foreign.
  Status applyDialFilter(Address& address) const;

  Rc<Channel> channelTo(Target target);
  /// With `holding`, it keeps an owned actor of this node alive.
  Rc<Reference> referenceTo(Target target, bool holding = false);
  /// These dial if need be. An incarnation of 0 takes whatever node is there. Null means that it is too soon
  /// after a failure, and `wait` says by how much.
  Result<Session*> sessionTo(const Address& address, uint64_t incarnation, Duration& wait);
  Result<Session*> sessionToSelf();
  void forget(Channel& channel);
  void forget(Session& session);
  /// Later calls to its address make another connection.
  void stopReusing(const Session& session);
  const List<Session>& sessions() const { return sessions_; }

  // These are in threads/.
  ThreadHub& threads();
  GroupMember& join(std::span<Seat> seats, size_t index);
  /// Null unless it is in a group.
  GroupMember* groupMember() const { return groupMember_.get(); }
  bool isMember(uint64_t incarnation) const;
  Result<Session*> sessionToMember(uint64_t incarnation);

  /// Calls that this node has made and that have not ended; and calls that it has admitted and not answered.
  void countCalls(int change) {
    outgoing_ += change;
    if (draining()) [[unlikely]]
      drain_.check();
  }
  void countIncoming(int change) {
    incoming_ += change;
    if (draining()) [[unlikely]]
      drain_.check();
  }
  int64_t incomingCalls() const { return incoming_; }
  int64_t callsUnderWay() const { return incoming_ + outgoing_; }

  // These keep the node alive while they run user code, which may destroy the Node.
  bool progress();
  void run();
  Status waitFor(const Operation& operation) override;
  /// From any thread.
  void stop();

  /// At once, or at the end of the turn that is under way.
  void shutDown();

 private:
  ~NodeCore() override;
  [[gnu::hot]] void onMessage(Arrival& arrival) override {
    Session::of(arrival.connection).onMessage(arrival);
  }
  void onTurnedAway(const Arrival& arrival, const Error& why) override;
  Status checkMayConnect();
  Session& addSession(Connection& connection, std::string key, std::optional<Address> dialled = std::nullopt);
  void closeAnUnusedSession();
  template <class Done>
  void runUntil(Done done);

  Node facade_{*this};
  BuiltMessage::Pool builders_;
  SmallReader::Pool readers_{loop_.options().maxNestingDepth};
  SpareCalls<OutgoingCall> spareOutgoing_;
  SpareCalls<IncomingCall> spareIncoming_;
  std::vector<std::shared_ptr<Interceptor>> interceptors_;
  std::shared_ptr<Tracer> tracer_;
  bool seesEveryCall_ = false;
  DialBackoff backoff_{loop_};
  Directory directory_;
  Drain drain_{*this};
  std::unordered_map<std::string, Channel*> channels_;
  std::unordered_map<std::string, Session*> dialled_;
  List<Session> sessions_;
  std::vector<Address> listening_;
  std::optional<std::vector<Address>> advertised_;
  std::function<bool(std::string_view)> dialFilter_;
  int64_t outgoing_ = 0;
  int64_t incoming_ = 0;
  uint64_t lastToken_;
  std::atomic<bool> stopWanted_{false};
  bool shutDownWanted_ = false;
  std::unique_ptr<ThreadHub> threads_;
  std::unique_ptr<GroupMember> groupMember_;
  Builtins builtins_{*this};
  uint64_t sessionsMade_ = 0;
  Events events_{loop_};
  CallMeters madeCalls_{loop_, CallSide::Made};
  CallMeters servedCalls_{loop_, CallSide::Served};
};

inline NodeCore& coreOf(Node& node) { return static_cast<NodeCore&>(schedulerOf(node)); }

}  // namespace errand::detail
