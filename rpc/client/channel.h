#pragma once

#include <errand/rpc/core/window.h>
#include <errand/rpc/message/built_message.h>
#include <errand/transport/base/address.h>
#include <errand/transport/base/counted.h>

namespace errand::detail {

class NodeCore;
class OutgoingCall;
class Session;

/// Which actor, and where.
struct Target {
  /// None for an actor of this node.
  std::optional<Address> address;
  /// Empty if `actor` and `token` identify it.
  std::string name;
  uint32_t actor = 0;
  uint64_t token = 0;

  /// `ADDRESS/name`.
  static Result<Target> parse(std::string_view text);
  static Status checkName(std::string_view name);
  /// The same for equal targets.
  std::string key() const;
};

/// The way from this node to one actor. It keeps calls in order, within the actor's window, and queues the
/// rest. References and calls keep it alive.
class Channel final : public Counted, public Listed<Channel> {
 public:
  Channel(NodeCore& node, Target target);

  NodeCore& node() const { return *node_; }
  const Target& target() const { return target_; }
  /// Null between connections.
  Session* session() const { return session_; }
  uint32_t id() const { return *id_; }
  SizeHint& sizeHint() { return sizeHint_; }
  uint64_t queuedCalls() const { return queued_.calls(); }

  /// Starts connecting, unless it has a session.
  Status connect();
  /// Launches the call or queues it.
  Status submit(OutgoingCall& call);
  void dequeue(OutgoingCall& call);
  /// A launched call has had its answer.
  void onAnswered(uint64_t sizeBytes) {
    inFlight_.give(sizeBytes);
    if (!queue_.empty()) pump();
  }

  void onSessionOpen() { pump(); }
  void onSessionClosed(const Error& error);

 private:
  ~Channel() override;
  void dispose() override;
  bool canLaunch(const OutgoingCall& call) const;
  Status launch(OutgoingCall& call);
  void pump();

  const Rc<NodeCore> node_;
  Session* session_ = nullptr;
  std::optional<uint32_t> id_;  // Once it is bound on this session.
  Window inFlight_;
  Window queued_;
  List<OutgoingCall, Channel> queue_;
  bool pumping_ = false;
  SizeHint sizeHint_;
  const Target target_;
};

}  // namespace errand::detail
