// The WQEs that bind and invalidate indirect keys. They follow libmlx5's for a window of type 1.
#pragma once

#include <errand/transport/mlx5/wqe_ring.h>
#include <errand/transport/rdma/region.h>

namespace errand::detail::mlx5 {

/// The pieces that fit a WQE, and a window.
inline constexpr uint32_t kInlineEntries = 4;

/// Points `key` at `pieces`, one after the other from its address. Their list goes in the WQE, or if there is
/// a table then there, where it must stay until the WQE has completed.
WqeCopy bindingWqe(const RegionKey& key, std::span<const Pinned> pieces, const Slot* table);
WqeCopy invalidatingWqe(uint32_t key);

}  // namespace errand::detail::mlx5
