// Queues that are made through DEVX. Errand then provides their memory, and tells the firmware itself.
#pragma once

#include <errand/transport/mlx5/queue_factory.h>

namespace errand::detail::mlx5 {

/// With `tags`, the receive queue matches them.
Result<std::unique_ptr<QueueFactory>> openDevxQueues(DirectPath& path, const ibv_tm_cap* tags);

/// The kernel answers queries of capabilities even where it takes no other command. This tells whether it
/// does.
Status tryDevxCommand(const Device& device);
/// Makes a small queue and destroys it, since nothing else tells whether this process may.
Status tryDevxQueue(const Device& device);

}  // namespace errand::detail::mlx5
