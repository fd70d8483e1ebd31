#pragma once

#include <errand/rpc/actor.h>
#include <errand/rpc/core/window.h>

namespace errand::detail {

class NodeCore;

/// An actor and its mailbox. Calls start in the order that they were admitted.
class ActorCell final : public Counted, Job {
 public:
  ActorCell(NodeCore& node, std::unique_ptr<Actor> actor, bool reentrant, uint32_t id, uint64_t token);

  NodeCore& node() const { return *node_; }
  uint32_t id() const { return id_; }
  uint64_t token() const { return token_; }
  bool stopped() const { return stopped_; }

  BoundMethod findMethod(uint64_t interfaceId, uint16_t index) {
    return actor_->errand_findMethod(interfaceId, index);
  }
  /// Why a call of this size, that came by way of `chain`, cannot be admitted, if it cannot.
  Status checkAdmission(uint64_t sizeBytes, Bytes chain) const;
  void admit(IncomingCall& call);
  /// The parameters of a call in the mailbox have arrived.
  void wake();
  /// A call has ended, whether or not it started.
  void onCallEnded(IncomingCall& call);
  bool isHeldBy(const IncomingCall& call) const { return holder_ == &call; }

  void stop();

 private:
  ~ActorCell() override;
  void run() override;

  const Rc<NodeCore> node_;
  std::unique_ptr<Actor> actor_;
  List<IncomingCall, ActorCell> mailbox_;
  List<IncomingCall, ActorCell> running_;
  IncomingCall* holder_ = nullptr;  // The serial call that is running.
  Window load_;
  const uint64_t token_;
  const uint32_t id_;
  const bool reentrant_;
  bool stopped_ = false;
};

}  // namespace errand::detail
