#pragma once

#include <errand/protocols/connection/engine.h>
#include <errand/rpc/core/drain.h>
#include <errand/rpc/core/session.h>
#include <errand/rpc/message/small_reader.h>
#include <errand/rpc/node.h>

#include <atomic>
#include <unordered_map>

namespace errand::detail {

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
  BuiltMessage::Handle newMessage(const SizeHint& hint) { return BuiltMessage::make(loop_, builders_, hint); }
  SmallReader::Pool& readers() { return readers_; }
  Drain& drain() { return drain_; }
  bool draining() const { return drain_.started(); }
  /// Unique among the calls that any chain will meet.
  uint64_t nextToken() { return lastToken_ += 2; }

  AnyRef refTo(Target target);
  /// The session to an address, or to this node, dialled if need be.
  Result<Session*> sessionTo(const std::optional<Address>& address);
  void forget(Channel& channel);
  void forget(Session& session);
  const List<Session>& sessions() const { return sessions_; }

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
  void stop();

  /// Null while no driver is attached.
  void setDriver(std::function<void()> again);
  bool hasDriver() const { return static_cast<bool>(again_); }
  void askDriverAgain() const {
    if (again_) again_();
  }

  /// At once, or at the end of the turn that is under way.
  void shutDown();

 private:
  ~NodeCore() override;
  void onMessage(Arrival& arrival) override { Session::of(arrival.connection)->onMessage(arrival); }
  Session& addSession(Connection& connection, std::string key);
  void closeAnUnusedSession();
  template <class Done>
  void runUntil(Done done);

  Node facade_{*this};
  BuiltMessage::Pool builders_;
  SmallReader::Pool readers_;
  Directory directory_;
  Drain drain_{*this};
  std::unordered_map<std::string, Channel*> channels_;
  std::unordered_map<std::string, Session*> dialled_;
  List<Session> sessions_;
  int64_t outgoing_ = 0;
  int64_t incoming_ = 0;
  uint64_t lastToken_;
  std::atomic<bool> stopWanted_{false};
  bool shutDownWanted_ = false;
  std::function<void()> again_;
};

}  // namespace errand::detail
