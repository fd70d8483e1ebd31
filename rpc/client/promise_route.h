#pragma once

#include <errand/rpc/client/channel.h>
#include <errand/rpc/references/hooks.h>

#include <deque>

namespace errand::detail {

/// The way to a reference in results that have not arrived.
///
/// Calls follow their parent onto its connection. If the reference turns out to be an actor of that node,
/// they run there. Otherwise the node sends them back unrun, and they go to the real target, whose channel is
/// held shut until all are back so that nothing overtakes them. It is also held shut, until they have ended,
/// if it reaches that same node by another connection. No node ever forwards a call.
class PromiseRoute final : public CallRoute, public Listed<PromiseRoute> {
 public:
  PromiseRoute(NodeCore& node, OutgoingCall& parent, FieldPath path);

  const FieldPath& path() const { return path_; }
  /// Null once it is resolved.
  const OutgoingCall* parent() const { return parent_; }

  Status submit(OutgoingCall& call) override;
  Result<Channel*> channel() override;
  std::string where() const override;
  void onAttemptFailed(OutgoingCall& call, const Error& error) override;
  void onCallEnded(OutgoingCall& call) override;

  // From the parent.
  void onParentLaunched();
  /// Wherever it goes next, nothing follows it there.
  void onParentAttemptFailed();
  void resolve(Rc<Reference> reference);

 private:
  struct Entry {
    Rc<OutgoingCall> call;
    bool flying = false;
    Status failure{};
  };

  ~PromiseRoute() override;
  void fly(Entry& entry);
  void ground();
  Entry* find(const OutgoingCall& call);
  void handOver();

  OutgoingCall* parent_;  // Null once it is resolved.
  const FieldPath path_;
  bool mayFly_ = true;
  bool ranThere_ = false;
  Rc<Channel> wire_;
  std::deque<Entry> calls_;  // In the order sent.
  Window held_;
  Rc<Reference> resolution_;
  Rc<Channel> shut_;
};

}  // namespace errand::detail
