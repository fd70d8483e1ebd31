#pragma once

#include <errand/rpc/cluster/membership.h>

#include <unordered_map>

namespace errand::detail {

/// Spreads calls over the members, and tries again where that is known to be safe.
class BalancedRoute final : public CallRoute {
 public:
  BalancedRoute(Peers& peers, std::string actor, Resolver resolver, const BalanceOptions& options);

  Membership& members() { return members_; }

  void submit(OutgoingCall& call) override;
  Result<Channel*> channel() override;
  std::string where() const override { return "a balanced reference"; }
  void onAttemptFailed(OutgoingCall& call, const Error& error) override;
  void onCallEnded(OutgoingCall& call) override;

 private:
  /// A call that waits, for the first members or for its next attempt, or that has waited.
  struct Delayed final : Timer, Listed<Delayed> {
    Delayed(BalancedRoute& owner, OutgoingCall& delayed) : route(owner), call(delayed) {}
    void run() override { route.resume(*this); }

    BalancedRoute& route;
    OutgoingCall& call;
    uint32_t failures = 0;
    Rc<Channel> avoid;
  };

  ~BalancedRoute() override;
  NativeChannel& pick(const OutgoingCall& call, const Channel* avoid);
  void resume(const Delayed& delayed);
  [[gnu::cold, gnu::noinline]] void refuse(OutgoingCall& call);
  [[gnu::noinline]] void awaitMembers(OutgoingCall& call);
  [[gnu::noinline]] void forget(OutgoingCall& call);
  void onResolved();

  const BalanceOptions options_;
  Membership members_;
  double retryBudget_;
  std::unordered_map<const OutgoingCall*, Delayed> delayed_;
  List<Delayed> awaitingMembers_;
  Window awaitingLoad_ = queueWindow(node().loop().options());
};

}  // namespace errand::detail
