#pragma once

#include <errand/transport/base/counters.h>
#include <errand/transport/base/options.h>
#include <errand/transport/mlx5/barriers.h>
#include <errand/transport/mlx5/queue_factory.h>
#include <errand/transport/mlx5/wqe.h>

#include <map>

namespace errand::detail::mlx5 {

/// A device register that tells of new WQEs. Its two halves are written in turn.
class Doorbell : Immovable {
 public:
  Doorbell(const SendLayout& pair, Mlx5Doorbell mode, Counters& counters)
      : base_(static_cast<std::byte*>(pair.doorbell)),
        halfBytes_(pair.doorbellHalfBytes),
        takesCopies_(mode == Mlx5Doorbell::BlueFlame && pair.doorbellHalfBytes >= kMaxWqeBytes),
        counters_(counters) {}

  bool takesCopies() const { return takesCopies_; }

  /// The device then fetches the WQEs up to this one from their ring.
  void ring(const std::byte* wqe) {
    uint64_t word = 0;
    std::memcpy(&word, wqe, sizeof word);
    storeOnce(begin(), word);
    flushStores();
  }

  /// BlueFlame: hands over the WQE itself, which saves the device that fetch. It must not wrap.
  void copy(const std::byte* wqe, uint32_t blocks) {
    using Quarter [[gnu::vector_size(16), gnu::may_alias]] = uint64_t;
    auto* to = reinterpret_cast<volatile Quarter*>(begin());
    const auto* from = reinterpret_cast<const Quarter*>(wqe);
    do {
      to[0] = from[0];
      to[1] = from[1];
      to[2] = from[2];
      to[3] = from[3];
      to += 4;
      from += 4;
    } while (--blocks != 0);
    flushStores();
    ++counters_.mlx5BlueFlamePosts;
  }

 private:
  std::byte* begin() {
    // The doorbell record must be there first.
    flushStores();
    return base_ + std::exchange(offset_, offset_ ^ halfBytes_);
  }

  std::byte* const base_;
  const size_t halfBytes_;
  size_t offset_ = 0;
  const bool takesCopies_;
  Counters& counters_;
};

/// The registers of one context, which queue pairs may share. A context serves one node, so none needs a
/// lock.
class Doorbells {
 public:
  Doorbells(Mlx5Doorbell mode, Counters& counters) : mode_(mode), counters_(counters) {}

  Doorbell& of(const SendLayout& pair) {
    return registers_.try_emplace(pair.doorbell, pair, mode_, counters_).first->second;
  }

 private:
  const Mlx5Doorbell mode_;
  Counters& counters_;
  std::map<void*, Doorbell> registers_;
};

}  // namespace errand::detail::mlx5
