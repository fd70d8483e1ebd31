// The atomic operations that mlx5 devices have beyond the two of verbs.
#pragma once

#include <errand/transport/rdma/data_path.h>

#include <array>

namespace errand::detail::mlx5 {

/// What the firmware says that queue pairs of that kind can do, or what verbs says if it may not be asked.
AtomicAbilities queryAtomics(const Device& device, bool onDc);

/// An update as a masked compare-and-swap or a masked add.
struct MaskedAtomic {
  explicit MaskedAtomic(const AtomicUpdate& update);

  /// The opcode, with its modifier in the top byte.
  uint32_t operation = 0;
  /// The atomic segment, in whole units.
  std::array<std::byte, 32> segment{};
  uint32_t segmentBytes = 0;
};

}  // namespace errand::detail::mlx5
