#pragma once

#include <errand/rpc/balance.h>
#include <errand/rpc/session/peers.h>

namespace errand::detail {

/// The channels of a balanced reference, kept up to date from a resolver if it has one, and the choice among
/// them.
class Membership final : Waiter, Timer {
 public:
  struct Member {
    Rc<NativeChannel> channel;
    uint64_t hash;
  };

  /// `onResolved` runs no user code.
  Membership(CallRoute& owner, Peers& peers, std::string actor, Resolver resolver, Duration refresh,
             std::function<void()> onResolved);
  ~Membership();

  /// Changes nothing if there are none, or if one is bad.
  Status assign(const std::vector<std::string>& addresses);
  bool empty() const { return members_.empty(); }
  /// Why the resolver last failed.
  const Status& status() const { return status_; }

  /// Has the resolver asked, unless its answer is fresh.
  void refresh() {
    if (resolver_) askIfStale();
  }
  /// One that is up and is not `avoid`, as far as there are any. It also probes those that are down.
  NativeChannel& pick(Strategy strategy, uint64_t key, const Channel* avoid) {
    const size_t next = turn_ + 1 < members_.size() ? turn_ + 1 : 0;
    NativeChannel& channel = *members_[next].channel;
    if (strategy != Strategy::RoundRobin || isUnlikely(channel.down() || &channel == avoid))
      return pickBest(strategy, key, avoid);
    turn_ = next;
    return channel;
  }

 private:
  void run() override;
  [[gnu::noinline]] void askIfStale();
  [[gnu::noinline]] NativeChannel& pickBest(Strategy strategy, uint64_t key, const Channel* avoid);
  void ask();
  void finish(const Status& status);

  CallRoute& owner_;
  Peers& peers_;
  CallRuntime& node_;
  const std::string actor_;
  const Resolver resolver_;
  const Duration refresh_;
  const std::function<void()> onResolved_;
  std::vector<Member> members_;
  size_t turn_ = 0;
  Status status_;
  Pending<std::vector<std::string>> answer_;
  TimePoint answeredAt_;
};

}  // namespace errand::detail
