#pragma once

#include <errand/transport/mlx5/firmware.h>
#include <errand/transport/mlx5/queue_factory.h>

#include <functional>

namespace errand::detail::mlx5 {

/// Changes a queue pair's state by firmware commands, as the kernel does for verbs. Only these can set the
/// frequency of acks and the backoff of retries.
class StateCommands {
 public:
  /// Sends a command, and returns 0 or an `errno`.
  using Execute = std::function<int(Command&)>;

  StateCommands(DirectPath& path, Qp::Role role, const Route& route, const SendLayout& layout)
      : path_(path), layout_(layout), role_(role), fabric_(route.address.fabric) {}

  /// Enters `attributes.qp_state`, with the attributes that verbs requires for that.
  Status apply(const ibv_qp_attr& attributes, std::string_view action, const Execute& execute);

 private:
  Status describeReceiving(Fields command, const ibv_qp_attr& attributes) const;
  Status describePeer(Fields path, const ibv_ah_attr& peer) const;
  void describeSending(Fields context, const ibv_qp_attr& attributes) const;

  DirectPath& path_;
  const SendLayout layout_;
  const Qp::Role role_;
  const Fabric fabric_;
  unsigned rights_ = 0;
};

}  // namespace errand::detail::mlx5
