#include <errand/transport/mlx5/firmware.h>

#include <errand/transport/base/text.h>
#include <errand/transport/rdma/pin_budget.h>

#include <infiniband/mlx5dv.h>

namespace errand::detail::mlx5 {

Error Command::refusal(std::string_view action, int errnoValue) {
  const Fields answer(out);
  const uint64_t status = answer.get({0, 8});
  if (status == 0) return pinningError(action, errnoValue);
  return {ErrorCode::Failed, concat(action, ": the firmware refused with status 0x", formatHex(status, 2),
                                    " and syndrome 0x", formatHex(answer.get({0x20, 32}), 8))};
}

Result<Capabilities> Capabilities::query(const Device& device) {
  Command query(0x100, 0x80);
  query.fields().set({0x30, 16}, 1);  // The general ones, as they are in force.
  std::array<std::byte, 16 + 4096> answer{};
  if (const int error = mlx5dv_devx_general_cmd(device.context.get(), query.in.data(), query.sizeBytes,
                                                answer.data(), answer.size())) {
    return systemError("DEVX is not available", error);
  }
  const Fields found = Fields(answer).at(0x80);
  const auto has = [&](Field field) { return found.get(field) != 0; };
  return Capabilities{.logMaxMessageBytes = static_cast<uint8_t>(found.get({0x1c3, 5})),
                      .blueFlameBytes = has({0x260}) ? (1U << found.get({0x26b, 5})) / 2 : 0,
                      .hasRmp = has({0x383, 5}),
                      .hasStrides = has({0x3a0}) && has({0x225}),
                      .matchesOnDc = has({0x5f2})};
}

}  // namespace errand::detail::mlx5
