#include <errand/rpc/cluster/hash_ring.h>

#include <numeric>
#include <utility>

namespace errand::detail {
namespace {

constexpr uint64_t kPastTheRing = 1ULL << 40;

uint32_t positionOnRing(uint64_t hash, uint64_t number) {
  return static_cast<uint32_t>(mixBits(hash + number * 0x9e3779b97f4a7c15) >> 32);
}

}  // namespace

HashRing::HashRing(std::vector<Entry> members)
    : members_(std::move(members)),
      points_(members_.size() * kPointsPerMember),
      starts_(points_.size() / 2 + 2),
      visitedIn_(members_.size()) {
  const auto forEachPoint = [this](auto visit) {
    for (uint32_t member = 0; member < members_.size(); ++member) {
      for (size_t i = 0; i < kPointsPerMember; ++i)
        visit(Point{positionOnRing(members_[member].hash, i), member});
    }
  };
  for (const Entry& member : members_) greatestWeight_ = std::max<uint64_t>(greatestWeight_, member.weight);
  // A bucket sort, since the loop waits for this.
  forEachPoint([this](Point point) { ++starts_[bucketOf(point.position)]; });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  forEachPoint([this](Point point) { points_[--starts_[bucketOf(point.position)]] = point; });
  for (size_t i = 1; i < points_.size(); ++i) {
    for (size_t at = i; at > 0 && points_[at].position < points_[at - 1].position; --at)
      std::swap(points_[at], points_[at - 1]);
  }
}

void HashRing::start(uint64_t key) {
  ++walks_;
  candidates_.clear();
  for (size_t i = 0; i < kProbes; ++i) {
    // Counting down keeps a key that equals an address from landing on that member's points.
    const uint32_t position = positionOnRing(key, ~uint64_t{i});
    size_t point = starts_[bucketOf(position)];
    while (point < points_.size() && points_[point].position < position) ++point;
    if (point == points_.size()) point = 0;
    probes_[i] = {position, point, points_.size(), uint32_t{points_[point].position - position}};
  }
}

bool HashRing::isWorse(const Candidate& a, const Candidate& b) const {
  const Entry &first = members_[a.member], &second = members_[b.member];
  return std::pair(a.distance * second.weight, first.hash) >
         std::pair(b.distance * first.weight, second.hash);
}

uint32_t HashRing::next() {
  const auto worse = [this](const Candidate& a, const Candidate& b) { return isWorse(a, b); };
  for (;;) {
    Probe& nearest = *std::ranges::min_element(probes_, {}, &Probe::distance);
    // The best candidate is certain once not even the heaviest member could beat it from further on.
    if (!candidates_.empty() &&
        (nearest.left == 0 || candidates_[0].distance * greatestWeight_ <
                                  nearest.distance * members_[candidates_[0].member].weight)) {
      const uint32_t member = candidates_[0].member;
      std::ranges::pop_heap(candidates_, worse);
      candidates_.pop_back();
      if (std::exchange(visitedIn_[member], walks_) != walks_) return member;
      continue;
    }
    candidates_.push_back({nearest.distance, points_[nearest.point].member});
    std::ranges::push_heap(candidates_, worse);
    if (++nearest.point == points_.size()) nearest.point = 0;
    nearest.distance =
        --nearest.left == 0 ? kPastTheRing : uint32_t{points_[nearest.point].position - nearest.position};
  }
}

}  // namespace errand::detail
