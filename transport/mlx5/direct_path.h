#pragma once

#include <errand/transport/mlx5/completion_queue.h>
#include <errand/transport/mlx5/doorbell.h>
#include <errand/transport/mlx5/receive_queue.h>
#include <errand/transport/rdma/hub.h>

namespace errand::detail::mlx5 {

/// What the RC and DC data paths share: the completion queues, the receive queue and the doorbells.
class DirectPath : public DataPath {
 public:
  /// CQEs handled in one poll.
  static constexpr uint32_t kPollBatch = 16;

  /// Why the device cannot be driven directly, if it cannot.
  static Status check(const Device& device);

  Status open();
  Status postReceives(std::span<Slot* const> slots) final;
  bool arm() final;

  Hub& hub() const { return hub_; }
  const Options& options() const { return hub_.loop().options(); }
  CompletionQueue& sendCompletions() { return sendCompletions_; }
  CompletionQueue& receiveCompletions() { return receiveCompletions_; }
  ibv_srq* receiveQueue() const { return receiveQueue_.get(); }
  Doorbells& doorbells() { return doorbells_; }
  /// For creating a queue pair that receives, with scatter to CQE as the options say.
  mlx5dv_qp_init_attr receiverAttributes() const;

 protected:
  explicit DirectPath(Hub& hub);

  /// Implements `pollReceives`. `laneFor(cqe, packet)` says whose packet it is, if anybody's, and may take
  /// bytes off its front. The packet is empty if the CQE is not that of a good send.
  template <class LaneFor>
  bool receive(LaneFor&& laneFor) {
    return receiveCompletions_.poll(kPollBatch, [&](Cqe cqe) {
      Slot* slot = receiveQueue_.take(cqe.wqeIndex());
      Bytes packet;
      if (cqe.kind() == MLX5_CQE_RESP_SEND) [[likely]] {
        const std::byte* scattered = cqe.scattered();
        packet = {scattered != nullptr ? scattered : slot->data, cqe.sizeBytes()};
        __builtin_prefetch(packet.data());
        hub_.loop().counters().mlx5ScatteredPackets += scattered != nullptr ? 1 : 0;
      }
      Lane* lane = laneFor(cqe, packet);
      hub_.onReceived(lane, packet, slot);
    });
  }

 private:
  Hub& hub_;
  CompletionQueue sendCompletions_;
  CompletionQueue receiveCompletions_;
  ReceiveQueue receiveQueue_;
  Doorbells doorbells_;
};

}  // namespace errand::detail::mlx5
