#pragma once

#include <errand/rpc/cluster/membership.h>

#include <unordered_map>

namespace errand::detail {

/// Spreads calls over the members, and retries or hedges them where that is known to be safe.
class BalancedRoute final : public CallRoute, Membership::Client {
 public:
  /// With addresses, its calls go only to those members, in that order of preference.
  explicit BalancedRoute(Membership& members, std::vector<std::string> among = {});

  Membership& members() const { return *members_; }

  void submit(OutgoingCall& call) override;
  Result<Channel*> channel() override;
  std::string where() const override { return among_.size() == 1 ? among_[0] : "a balanced reference"; }
  std::string whyUnreachable() const override;
  void onAttemptFailed(OutgoingCall& call, const Error& error) override;
  void onCallEnded(OutgoingCall& call) override;

 private:
  /// A call that has waited for a member, has failed an attempt, or may be hedged.
  struct Tracked final : Listed<Tracked> {
    Tracked(BalancedRoute& owner, OutgoingCall& tracked) : route(owner), call(tracked) {}
    void retry() { route.resume(*this); }
    void hedge() { route.hedge(*this); }

    BalancedRoute& route;
    OutgoingCall& call;
    uint32_t attempts = 1;
    Rc<Channel> avoid;
    /// Of its own attempt, while its hedge goes on.
    Status failure;
    Calling<Timer, Tracked, &Tracked::retry> retryTimer{*this};
    Calling<Timer, Tracked, &Tracked::hedge> hedgeTimer{*this};
  };

  ~BalancedRoute() override;
  bool hashes() const { return among_.empty() && members_->options().strategy == Strategy::ConsistentHash; }
  Tracked& track(OutgoingCall& call) { return tracked_.try_emplace(&call, *this, call).first->second; }
  [[gnu::noinline]] void submitWithChecks(OutgoingCall& call);
  /// Null if there is none.
  Member* pick(const OutgoingCall& call, const Channel* avoid);
  void dispatch(OutgoingCall& call, const Channel* avoid, bool mayAwaitSource);
  /// False if it has failed the call.
  bool startWaiting(OutgoingCall& call);
  void stopWaiting(Tracked& tracked);
  void onMembersChanged() override;
  void retry(Tracked& tracked, const Error& error, Channel* failed);
  void resume(Tracked& tracked);
  void hedge(Tracked& tracked);
  void onHedgeFailed(OutgoingCall& call, OutgoingCall& hedge, const Error& error);
  [[gnu::noinline]] void forget(OutgoingCall& call);

  const Rc<Membership> members_;
  const std::vector<std::string> among_;
  const bool usesAll_ = among_.empty();
  std::unordered_map<const OutgoingCall*, Tracked> tracked_;
  /// For a member to connect. Those that were given to an ejected one for want of a better are here too.
  List<Tracked> waiting_;
  Window waitingLoad_ = queueWindow(node().loop().options());
};

}  // namespace errand::detail
