#include <errand/transport/mlx5/firmware.h>

#include <errand/transport/base/text.h>
#include <errand/transport/rdma/pin_budget.h>

#include <infiniband/mlx5dv.h>

namespace errand::detail::mlx5 {
namespace {

struct CapabilityPage {
  /// Returns 0 or an `errno`.
  int query(const Device& device, uint16_t kind) {
    Command command(0x100, 0x80);
    command.fields().set({0x30, 15}, kind);
    command.fields().set({0x3f}, 1);  // As they are in force, and not the most that they could be.
    return mlx5dv_devx_general_cmd(device.context.get(), command.in.data(), command.sizeBytes, answer.data(),
                                   answer.size());
  }
  Fields fields() { return Fields(answer).at(0x80); }

  std::array<std::byte, 16 + 4096> answer{};
};

}  // namespace

Error Command::refusal(std::string_view action, int errnoValue) {
  const Fields answer(out);
  const uint64_t status = answer.get({0, 8});
  if (status == 0) return pinningError(action, errnoValue);
  return {ErrorCode::Failed, concat(action, ": the firmware refused with status 0x", formatHex(status, 2),
                                    " and syndrome 0x", formatHex(answer.get({0x20, 32}), 8))};
}

Result<Capabilities> Capabilities::query(const Device& device) {
  CapabilityPage general;
  if (const int error = general.query(device, 0)) return systemError("DEVX is not available", error);
  const Fields found = general.fields();
  // With RoCE on, its own page says which clocks queue pairs have.
  CapabilityPage roce;
  const bool onRoce = found.get({0x21d}) != 0 && roce.query(device, 4) == 0;
  const uint64_t clocks = onRoce ? roce.fields().get({0x1e, 2}) : found.get({0x440, 2});
  const auto has = [&](Field field) { return found.get(field) != 0; };
  return Capabilities{.logMaxMessageBytes = static_cast<uint8_t>(found.get({0x1c3, 5})),
                      .blueFlameBytes = has({0x260}) ? (1U << found.get({0x26b, 5})) / 2 : 0,
                      .hasRmp = has({0x383, 5}),
                      .hasStrides = has({0x3a0}) && has({0x225}),
                      .matchesOnDc = has({0x5f2}),
                      .hasRealTimeClock = clocks != 0};
}

}  // namespace errand::detail::mlx5
