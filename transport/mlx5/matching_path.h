// Tag matching on RC.
#pragma once

#include <errand/transport/mlx5/queue_plan.h>
#include <errand/transport/rdma/data_path.h>

namespace errand::detail::mlx5 {

/// The RC data path with a receive queue that matches tags, or why the device cannot have that.
Result<std::unique_ptr<DataPath>> createMatchingRcPath(DeviceContext& context);
/// Its tag matching and its plan for queues, for an operator.
std::string describeRcMatching(const Device& device, const Options& options);

}  // namespace errand::detail::mlx5
