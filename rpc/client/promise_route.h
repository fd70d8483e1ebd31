#pragma once

#include <errand/rpc/client/channel.h>
#include <errand/rpc/client/reference.h>
#include <errand/rpc/references/hooks.h>

#include <list>
#include <optional>
#include <unordered_map>

namespace errand::detail {

/// The way to a reference in results that have not arrived.
///
/// Calls follow their parent onto its connection, if the carrier can do that. If the reference turns out to
/// be an actor of that node, they run there. Otherwise the node sends them back unrun, and they go to the
/// real target, whose channel is held shut until all are back so that nothing overtakes them. It is also held
/// shut, until they have ended, if it reaches that same node by another connection. No node forwards a call.
class PromiseRoute final : public CallRoute, public Listed<PromiseRoute> {
 public:
  PromiseRoute(CallRuntime& node, OutgoingCall& parent, FieldPath path);

  const FieldPath& path() const { return path_; }
  /// Null once it is resolved.
  const OutgoingCall* parent() const { return parent_; }

  void submit(OutgoingCall& call) override;
  Result<Channel*> channel() override;
  std::string where() const override;
  void onAttemptFailed(OutgoingCall& call, const Error& error) override;
  void onCallEnded(OutgoingCall& call) override;

  // From the parent.
  void onParentSent();
  /// Wherever it goes next, nothing follows it there.
  void onParentAttemptFailed();
  void resolve(Rc<Reference> reference);

 private:
  struct Entry {
    Rc<OutgoingCall> call;
    /// Whether it has been submitted to `pipeline_`, and has not come back.
    bool pipelined = false;
    /// Why it came back.
    std::optional<Error> refusal{};
  };
  using Entries = std::list<Entry>;

  ~PromiseRoute() override;

  void pipeline(Entry& entry);
  void setPipelined(Entry& entry, bool pipelined);
  void stopPipelining();
  /// Takes the call off the list, and stops being its retry owner.
  Rc<OutgoingCall> takeOut(Entries::iterator entry);
  /// Leaves a pipelined call to end where it is.
  void letGo(Entries::iterator entry);
  void letGoOfMonitors();
  void handOver();

  OutgoingCall* parent_;
  const FieldPath path_;
  bool mayPipeline_ = true;
  bool ranThere_ = false;
  Rc<Channel> pipeline_;  // Bound to the promise at the parent's node.
  Entries calls_;         // In the order sent.
  std::unordered_map<const OutgoingCall*, Entries::iterator> index_;
  size_t pipelinedCalls_ = 0;
  Window load_ = queueWindow(node().loop().options());
  Rc<Reference> resolution_;
  Rc<Channel> shut_;
};

}  // namespace errand::detail
