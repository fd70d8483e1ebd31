// Which of the features that need DEVX a path uses, and why it does not use others that were asked for.
#pragma once

#include <errand/transport/mlx5/firmware.h>
#include <errand/transport/mlx5/queue_factory.h>

#include <algorithm>

namespace errand::detail::mlx5 {

/// A receive queue that matches tags works only with this many entries posted.
inline constexpr uint32_t kLeastPostedEntries = 33;

/// How a multi-packet receive queue cuts up its buffers. An entry has whole buffers, and 8 or 16 strides.
struct Strides {
  static constexpr uint32_t kLeastBytes = Slot::kBytes / 16;
  static constexpr uint32_t kMostSlotsPerEntry = 4;

  uint32_t perSlot() const { return Slot::kBytes / sizeBytes; }
  uint32_t perEntry() const { return std::max(8U, perSlot()); }
  uint32_t slotsPerEntry() const { return perEntry() / perSlot(); }

  /// One MTU.
  uint32_t sizeBytes = 4096;
};

/// What a device can do with tags.
struct TagAbilities {
  TagAbilities(const Device& device, bool onDc);

  /// The size of its list, which is 0 if it matches none.
  uint32_t entries = 0;
  /// It does rendezvous too.
  bool fetches = false;
};

struct Feature {
  bool used() const { return wanted && possible; }

  bool wanted = false;
  Status possible{};
};

struct QueuePlan {
  static constexpr uint64_t kVerbsPacketsPerAck = 256;

  /// `devxWorks` is what is known of that from trying it.
  static QueuePlan make(const Device& device, const Options& options, bool matchesTags,
                        uint32_t receiveCapacity, const Status& devxWorks = {});
  /// What a path would use, as far as can be told without one.
  static QueuePlan foresee(const Device& device, const Options& options, bool matchesTags);

  /// Whether such a queue pair gets the options for acks and retries.
  bool tunes(Qp::Role role) const { return tuning.used() && role != Qp::Role::TagCommands; }
  /// With tag matching, the buffers that must be posted beyond those that peers are promised.
  uint32_t spareSlots() const;

  /// Every feature, for an operator.
  std::string describe() const;
  /// Only those that were asked for in vain.
  std::string shortfall() const;

  Capabilities capabilities;
  Feature devx;
  Feature trueCyclic;
  Feature multiPacket;
  Feature tuning;
  Mlx5ReceiveQueue receiveQueue = Mlx5ReceiveQueue::List;
  Strides strides;
};

}  // namespace errand::detail::mlx5
