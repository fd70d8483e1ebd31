#pragma once

#include <errand/rpc/client/stable_hash.h>

#include <algorithm>
#include <array>
#include <vector>

namespace errand::detail {

/// Orders members for each key, by weighted multi-probe consistent hashing. A member has points on a ring,
/// and a key has probes. The member's score is the least distance from a probe on to one of its points,
/// divided by its weight. No member's score depends on another member, so a change moves only that member's
/// keys.
///
/// The order is part of what nodes must agree on, and stays the same in later releases.
class HashRing {
 public:
  struct Entry {
    uint64_t hash;
    uint32_t weight;
  };

  explicit HashRing(std::vector<Entry> members);

  /// Calls `visit(index)` for each member, best first, until that returns true. Each step takes constant
  /// time, which grows with the ratio of the greatest weight to the mean.
  template <class Visit>
  void walk(uint64_t key, Visit visit) {
    if (members_.empty()) return;
    start(key);
    for (size_t left = members_.size(); left > 0 && !visit(next()); --left) {
    }
  }

 private:
  static constexpr size_t kPointsPerMember = 64;
  static constexpr size_t kProbes = 4;

  struct Point {
    uint32_t position;
    uint32_t member;
  };
  struct Probe {
    uint32_t position;
    size_t point;       // The next that it will reach.
    size_t left;        // Points that it has not reached.
    uint64_t distance;  // To that point.
  };
  struct Candidate {
    uint64_t distance;
    uint32_t member;
  };

  void start(uint64_t key);
  uint32_t next();
  bool isWorse(const Candidate& a, const Candidate& b) const;
  size_t bucketOf(uint32_t position) const { return uint64_t{position} * (starts_.size() - 1) >> 32; }

  const std::vector<Entry> members_;
  uint64_t greatestWeight_ = 1;
  std::vector<Point> points_;     // By position.
  std::vector<uint32_t> starts_;  // For each stretch of the ring, the index of its first point.

  // Of the walk that is under way.
  std::array<Probe, kProbes> probes_{};
  std::vector<Candidate> candidates_;  // A heap, with the best on top.
  std::vector<uint64_t> visitedIn_;
  uint64_t walks_ = 0;
};

}  // namespace errand::detail
