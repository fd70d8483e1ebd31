// Queues that are made through verbs, as they are by default.
#pragma once

#include <errand/transport/mlx5/queue_factory.h>

#include <infiniband/mlx5dv.h>

namespace errand::detail::mlx5 {

/// With `tags`, the receive queue matches them.
Result<std::unique_ptr<QueueFactory>> openVerbsQueues(DirectPath& path, const ibv_tm_cap* tags);

/// What to create a queue pair with, for a ring of about `blocks`.
ibv_qp_cap capacityFor(uint32_t blocks);
/// A queue pair in the reset state, or null with `errno` set.
Owned<ibv_qp> createInitiator(ibv_pd* domain, ibv_cq* completions, uint32_t blocks);
/// It will be given at most `capacity` buffers at a time. With `tags` it matches them, and has `completions`.
Result<Owned<ibv_srq>> createSharedQueue(ibv_pd* domain, uint32_t capacity, const ibv_tm_cap* tags = nullptr,
                                         ibv_cq* completions = nullptr);

Result<SendLayout> layoutOf(ibv_qp* pair);
Result<ReceiveLayout> layoutOf(ibv_srq* queue);

/// How a WQE names a DC target. Only its first unit counts unless `path` is global.
Result<mlx5_wqe_av> addressVectorFor(ibv_pd* domain, ibv_ah_attr path, uint32_t target, uint64_t key);

}  // namespace errand::detail::mlx5
