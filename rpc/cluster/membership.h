#pragma once

#include <errand/rpc/balance.h>
#include <errand/rpc/cluster/hash_ring.h>
#include <errand/rpc/cluster/member.h>
#include <errand/rpc/cluster/member_source.h>
#include <errand/rpc/session/peers.h>
#include <errand/rpc/stock/stock_peers.h>

#include <memory>
#include <optional>
#include <unordered_map>

namespace errand::detail {

/// What the references of one cluster share: the members, their states, and the retry budget. The choice
/// among the members is in picking.cpp.
class Membership final : public Counted {
 public:
  /// A route whose calls wait for a member. It hears once, from the run queue, after the next change.
  class Client : public Listed<Client> {
   public:
    virtual void onMembersChanged() = 0;

   protected:
    ~Client() = default;
  };

  Membership(Peers& peers, stock::StockPeers& stock, std::string actor, const BalanceOptions& options);

  CallRuntime& node() const { return *node_; }
  const BalanceOptions& options() const { return options_; }
  void setSource(std::unique_ptr<MemberSource> source) { source_ = std::move(source); }

  /// An address as members are known by it, which for a stock peer includes the scheme.
  static Result<std::string> canonical(std::string_view address);
  /// Changes nothing if one is malformed.
  Status assign(const std::vector<ClusterMember>& members);
  /// From the source. After a failure, the members stay as they were. It runs no user code.
  void update(const Result<std::vector<ClusterMember>>& found);
  static Error noMembers() { return {ErrorCode::NotFound, "there are no members"}; }

  const std::vector<std::unique_ptr<Member>>& all() const { return members_; }
  bool empty() const { return members_.empty(); }
  /// Null if there is none. The address is canonical.
  Member* find(std::string_view address) const;
  HashRing& ring();
  /// Asking counts as use, so that an ejected member is tried again even if no call is made.
  bool usable(std::string_view address);
  uint64_t version() const { return version_; }
  Pending<void> changedSince(uint64_t version);
  /// Whether a member is down, or the source has failed.
  bool troubled() const { return downCount_ > 0 || !status_; }
  /// With no members: whether some may yet come, and if not, why.
  bool expectsMembers() { return source_ ? source_->refresh() : version_ == 0; }
  Error whyEmpty() const { return status_ ? inContext(noMembers()) : status_.error(); }
  void await(Client& client);

  void earnRetry() {
    retryBudget_ = std::min<double>(retryBudget_ + options_.retryRatio, options_.retryBurst);
  }
  bool spendRetry() {
    if (retryBudget_ < 1) return false;
    retryBudget_ -= 1;
    return true;
  }

  /// Whether `next` is all that a call needs.
  bool steady() const { return steady_; }
  PeerChannel& next() {
    turn_ = turn_ + 1 < serving_.size() ? turn_ + 1 : 0;
    return serving_[turn_]->channel();
  }
  /// These give a member that is serving and is not `avoid`, as far as there is one. They give one that is
  /// connecting if the call should wait for it. Only the last may be asked of no members, or give null.
  Member& pickAny(const Channel* avoid);
  Member& pickOwner(uint64_t key, const Channel* avoid);
  Member* pickAmong(const std::vector<std::string>& addresses, const Channel* avoid);

  void onMemberChanged(Member& member, Member::State before);

 private:
  ~Membership() override;

  Rc<PeerChannel> channelTo(std::string_view text);
  Error inContext(const Error& error) const;
  void enter(Member& member);
  void leave(Member& member, Member::State state);
  void onChanged();
  /// Calls are being made, so members are watched for silence and the source is kept fresh.
  void attend();
  void onBeat();
  void pollForWatchers();
  void tellClients();
  Member& nextByWeight();
  Member& leastLoaded(const Channel* avoid);

  const Rc<CallRuntime> node_;
  Peers& peers_;
  stock::StockPeers& stock_;
  const std::string actor_;
  const BalanceOptions options_;
  const Duration beat_;
  double retryBudget_;
  bool steady_ = false;
  bool used_ = false;  // Since the last beat.
  size_t turn_;
  std::vector<Member*> serving_;
  uint64_t servingWeight_ = 0;
  bool equalWeights_ = true;
  List<Member> idle_;
  List<Member> connecting_;
  size_t downCount_ = 0;
  size_t lastResort_ = 0;

  std::vector<std::unique_ptr<Member>> members_;  // By address.
  std::unordered_map<std::string_view, Member*> byAddress_;
  std::optional<HashRing> ring_;
  uint64_t version_ = 0;
  Status status_;
  std::unique_ptr<MemberSource> source_;
  List<Client> clients_;
  std::vector<Rc<Operation>> watchers_;
  Calling<Job, Membership, &Membership::tellClients> changeJob_{*this};
  Calling<Timer, Membership, &Membership::onBeat> beatTimer_{*this};
  Calling<Timer, Membership, &Membership::pollForWatchers> pollTimer_{*this};
};

}  // namespace errand::detail
