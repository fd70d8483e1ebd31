// Data paths that write an mlx5 device's queues themselves, with no call to libibverbs once connected.
#pragma once

namespace errand::detail {

struct DataPathKind;

/// A reliably connected queue pair for each peer.
const DataPathKind& mlx5RcDataPath();
/// Dynamically connected: one target and a few initiators, however many peers there are.
const DataPathKind& mlx5DcDataPath();

}  // namespace errand::detail
