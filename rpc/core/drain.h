#pragma once

#include <errand/rpc/pending.h>

#include <vector>

namespace errand::detail {

class NodeCore;

/// A node's graceful end: first its calls finish, then its connections close.
class Drain {
 public:
  explicit Drain(NodeCore& node) : node_(node) {}

  Pending<void> start(Duration timeout);
  bool started() const { return started_; }
  /// Whether it is too late to open a connection.
  bool closing() const { return closing_; }
  /// A call has ended, or a connection.
  [[gnu::noinline]] void check();

  /// Asked whenever no call is under way. Connections stay open while it says no.
  void setGate(std::function<bool()> mayClose) { mayClose_ = std::move(mayClose); }

  /// Ends it now.
  void cutOff();

 private:
  void advance();

  NodeCore& node_;
  bool started_ = false;
  bool closing_ = false;
  Status outcome_;
  std::function<bool()> mayClose_;
  std::vector<Rc<Operation>> watchers_;
  Calling<Job, Drain, &Drain::advance> job_{*this};
  Calling<Timer, Drain, &Drain::cutOff> timer_{*this};
};

}  // namespace errand::detail
