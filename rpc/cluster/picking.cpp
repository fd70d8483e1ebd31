// How a Membership chooses the member for a call. No choice looks at more than a few of them.
#include <errand/rpc/cluster/membership.h>
#include <errand/transport/environment.h>

namespace errand::detail {
namespace {

constexpr size_t kDialsPerCall = 16;
constexpr size_t kSampledMembers = 8;

/// Keeps the best of the members that it is shown, and the first among equals.
class BestMember {
 public:
  explicit BestMember(const Channel* avoid) : avoid_(avoid) {}

  void consider(Member& member) {
    // Within each state, one that is being dialled in vain comes last, since it would fail a call slowly.
    const bool stuck = member.state() == Member::State::Down && member.channel().dialling();
    const int rank = member.ejected()
                         ? 4 * static_cast<int>(member.state()) + (stuck ? 2 : 0) + isAvoided(member)
                         : static_cast<int>(member.state()) + 3 * isAvoided(member);
    if (best != nullptr && rank >= rank_) return;
    best = &member;
    rank_ = rank;
  }
  int isAvoided(const Member& member) const { return &member.channel() == avoid_ ? 1 : 0; }

  Member* best = nullptr;

 private:
  const Channel* const avoid_;
  int rank_ = 0;
};

}  // namespace

Member& Membership::pickAny(const Channel* avoid) {
  attend();
  for (size_t i = 0; i < kDialsPerCall && !idle_.empty(); ++i) idle_.front()->wake();
  if (serving_.empty()) {
    if (!connecting_.empty()) return *connecting_.front();
    BestMember choice(avoid);
    ++lastResort_;
    for (size_t i = 0; i < std::min(members_.size(), kSampledMembers); ++i)
      choice.consider(*members_[(lastResort_ + i) % members_.size()]);
    return *choice.best;
  }
  if (serving_.size() == 1 && &serving_[0]->channel() == avoid && !connecting_.empty())
    return *connecting_.front();
  if (options_.strategy == Strategy::LeastLoaded) return leastLoaded(avoid);
  steady_ = equalWeights_ && idle_.empty() && options_.hedgeAfter == kForever &&
            (!source_ || options_.refresh >= beat_);
  turn_ %= serving_.size();
  if (equalWeights_) next();
  Member& member = equalWeights_ ? *serving_[turn_] : nextByWeight();
  return &member.channel() != avoid ? member : *serving_[(turn_ + 1) % serving_.size()];
}

// Deficit round robin. A round gives as many calls as there are members, so a call takes one step on average.
Member& Membership::nextByWeight() {
  while (serving_[turn_]->credit < servingWeight_) {
    next();
    serving_[turn_]->credit += serving_[turn_]->weight * serving_.size();
  }
  Member& member = *serving_[turn_];
  // Credit that was saved while heavier members served would otherwise buy a long run of calls.
  member.credit = std::min<uint64_t>(member.credit - servingWeight_, member.weight * serving_.size());
  return member;
}

Member& Membership::leastLoaded(const Channel* avoid) {
  const size_t count = serving_.size();
  const size_t start =
      count > kSampledMembers ? node_->loop().environment().random() % count : turn_ % count + 1;
  Member* best = nullptr;
  for (size_t i = 0; i < std::min(count, kSampledMembers); ++i) {
    Member& member = *serving_[(start + i) % count];
    if (best == nullptr || &best->channel() == avoid ||
        (&member.channel() != avoid &&
         (member.load() + 1) * best->weight < (best->load() + 1) * member.weight))
      best = &member;
  }
  turn_ = best->servingIndex;
  return *best;
}

// A key waits for an owner that is connecting, since that may have its data.
Member& Membership::pickOwner(uint64_t key, const Channel* avoid) {
  attend();
  BestMember choice(avoid);
  size_t seen = 0;
  ring().walk(key, [&](uint32_t index) {
    Member& member = *members_[index];
    member.wake();
    choice.consider(member);
    return (!member.ejected() && choice.isAvoided(member) == 0) ||
           (++seen >= kSampledMembers && serving_.empty() && idle_.empty() && connecting_.empty());
  });
  return *choice.best;
}

Member* Membership::pickAmong(const std::vector<std::string>& addresses, const Channel* avoid) {
  attend();
  BestMember choice(avoid);
  for (const std::string& address : addresses) {
    Member* member = find(address);
    if (member == nullptr) continue;
    // All are dialled, so that a hedge finds its connection open.
    member->wake();
    choice.consider(*member);
  }
  return choice.best;
}

}  // namespace errand::detail
