#pragma once

#include <errand/protocols/connection/engine.h>
#include <errand/rpc/builtin/builtins.h>
#include <errand/rpc/core/drain.h>
#include <errand/rpc/node.h>
#include <errand/rpc/session/peers.h>
#include <errand/rpc/stock/stock_peers.h>

#include <atomic>
#include <memory>

namespace errand::detail {

class NodeMessaging;

/// A node's dealings with other threads, as far as its end needs them.
class ThreadWork : Immovable {
 public:
  virtual ~ThreadWork() = default;
  /// The node is going: it accepts no more posts, and those that it has are in the run queue.
  virtual void close() = 0;
  /// Ends offloaded work, waiting for what has started. Says whether there was any.
  virtual bool endOffloaded() = 0;
};

/// Holds the engine, which must outlive the Scheduler that uses its loop.
struct EngineHolder {
  Rc<Engine> heldEngine;
};

/// What a Node is: it owns the parts, runs them and shuts them down. It outlives the Node, shut down, for as
/// long as any handle refers to it.
class NodeCore final : EngineHolder, public CallRuntime {
 public:
  NodeCore(const Options& options, std::unique_ptr<Environment> environment);

  Node& facade() override { return facade_; }
  AnyRef referenceTo(ActorCell& cell) override;
  AnyRef referenceTo(Target target) override {
    return RefAccess::make(peers_.referenceTo(std::move(target)));
  }

  Engine& engine() const { return *heldEngine; }
  Directory& directory() { return directory_; }
  Peers& peers() { return peers_; }
  stock::StockPeers& stock() { return stock_; }
  Builtins& builtins() { return builtins_; }
  Drain& drain() { return drain_; }
  /// These are null until they are first needed.
  std::unique_ptr<NodeMessaging>& messaging() { return messaging_; }
  std::unique_ptr<ThreadWork>& threadWork() { return threadWork_; }

  Result<Address> listen(std::string_view address);
  void noteListening(Address address);
  /// As `Node::connect` and `Node::balance`. They throw.
  AnyRef connect(std::string_view text);
  AnyRef balance(std::string_view name, Members from, const BalanceOptions& options);
  /// Whether `connect` would take it. Safe from any thread.
  static Status checkReference(std::string_view text);
  void addService(std::unique_ptr<NodeService> service) { services_.push_back(std::move(service)); }

  // These keep the node alive while they run user code, which may destroy the Node.
  bool progress();
  void run();
  Status waitFor(const Operation& operation) override;
  Error exceptionAsError() const override { return describeException(); }
  /// From any thread.
  void stop();
  /// At once, or at the end of the turn that is under way.
  void shutDown();

 private:
  ~NodeCore() override;

  template <class Done>
  void runUntil(Done done);

  Node facade_{*this};
  Directory directory_{*this, engine().facts().incarnation};
  Peers peers_{engine(), directory_};
  stock::StockPeers stock_{engine(), peers_};
  Builtins builtins_{directory_};
  std::vector<std::unique_ptr<NodeService>> services_;
  Drain drain_{engine(), peers_, stock_, services_};
  std::unique_ptr<ThreadWork> threadWork_;
  std::unique_ptr<NodeMessaging> messaging_;
  std::atomic<bool> stopWanted_{false};
  bool shutDownWanted_ = false;
};

inline NodeCore& coreOf(Node& node) { return static_cast<NodeCore&>(schedulerOf(node)); }

}  // namespace errand::detail
