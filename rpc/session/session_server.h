#pragma once

#include <errand/protocols/receive/arrival.h>
#include <errand/rpc/session/binding.h>

#include <unordered_map>
#include <vector>

namespace errand::detail {

/// The calls that a peer makes over one session: its bindings and promises, and the way from a frame to an
/// IncomingCall. The way back is `Replies`.
class SessionServer {
 public:
  explicit SessionServer(Session& session) : session_(session) {}

  /// Some are null.
  const std::vector<Rc<Binding>>& bindings() const { return bindings_; }
  bool hasBindings() const;

  void onCall(Arrival& arrival);
  /// Counts and logs it too.
  [[gnu::cold, gnu::noinline]] void refuse(Arrival& arrival, const Error& why);
  /// These two give false if the peer has broken the protocol.
  bool onBind(const wire::ActorName& name, Bytes text);
  bool onBindPromise(const wire::PromiseName& name, Bytes encodedPath);
  void onUnbind(uint32_t channel);
  void onCancel(const wire::CallName& name);
  void onClosed(const Error& error);

  void onReplied(IncomingCall& call) {
    if (isUnlikely(!promises_.empty())) keepPromises(call);
  }

 private:
  Binding* binding(uint32_t channel) const {
    return channel < bindings_.size() ? bindings_[channel].get() : nullptr;
  }
  bool add(uint32_t channel, const Rc<Binding>& made);
  [[gnu::noinline]] Status checkMayAdmit(const Binding& binding, CallKind kind, uint64_t sizeBytes) const;
  [[gnu::noinline]] Status admitWithFields(IncomingCall& call, Arrival& arrival, uint16_t flags,
                                           Bytes encoded);
  [[gnu::noinline]] Status admitLarge(IncomingCall& call, Arrival& arrival, MessageShape shape);

  [[gnu::noinline]] void keepPromises(IncomingCall& parent);

  Session& session_;
  std::vector<Rc<Binding>> bindings_;
  std::unordered_map<uint32_t, List<Binding>> promises_;  // By the id of a parent that has not ended.
};

}  // namespace errand::detail
