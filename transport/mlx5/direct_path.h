#pragma once

#include <errand/transport/mlx5/completion_queue.h>
#include <errand/transport/mlx5/device_memory.h>
#include <errand/transport/mlx5/doorbell.h>
#include <errand/transport/mlx5/key_queue.h>
#include <errand/transport/mlx5/receive_queue.h>
#include <errand/transport/rdma/device_context.h>

namespace errand::detail::mlx5 {

/// What the RC and DC data paths share: the completion queues, the receive queue and the doorbells.
class DirectPath : public DataPath {
 public:
  /// CQEs handled in one poll.
  static constexpr uint32_t kPollBatch = 16;

  /// Why the device cannot be driven directly, if it cannot.
  static Status check(const Device& device);
  /// Its atomics and its memory.
  static std::string describe(const Device& device, bool onDc);

  /// With `tags`, the receive queue matches them.
  Status open(const ibv_tm_cap* tags = nullptr);
  Status postReceives(std::span<Slot* const> slots) final;
  bool hasWindows() const final { return keys_.available(); }
  void onAddressesChanged() override { keys_.closeIfIdle(); }
  bool arm() final;
  bool tryMoveToDevice(Segment& packet) final;
  void freeOnDevice(const Segment& packet) final { deviceMemory_.giveBack(packet); }

  DeviceContext& context() const { return context_; }
  const Options& options() const { return context_.loop().options(); }
  CompletionQueue& sendCompletions() { return sendCompletions_; }
  CompletionQueue& receiveCompletions() { return receiveCompletions_; }
  ibv_srq* receiveQueue() const { return receiveQueue_.get(); }
  const AtomicAbilities& atomics() const { return atomics_; }
  Doorbells& doorbells() { return doorbells_; }
  KeyQueue& keys() { return keys_; }
  /// For creating a queue pair that receives, with scatter to CQE as the options say.
  mlx5dv_qp_init_attr receiverAttributes() const;

 protected:
  DirectPath(DeviceContext& context, AtomicAbilities atomics);

  /// The most send CQEs that its links can have.
  virtual uint32_t sendCapacity() const { return context_.sendCapacity(); }

  Slot* takeBuffer(Cqe cqe) { return receiveQueue_.take(cqe.wqeIndex()); }

  /// Implements `pollReceives`. `sendQueueFor(cqe, packet)` says whose packet it is, if anybody's, and may
  /// take bytes off its front. The packet is empty if the CQE is not that of a good send.
  template <class SendQueueFor>
  bool receive(SendQueueFor&& sendQueueFor) {
    return receiveCompletions_.poll(kPollBatch, [&](Cqe cqe) {
      Slot* slot = takeBuffer(cqe);
      Bytes packet;
      if (cqe.kind() == MLX5_CQE_RESP_SEND) [[likely]] {
        const std::byte* scattered = cqe.scattered();
        packet = {scattered != nullptr ? scattered : slot->data, cqe.sizeBytes()};
        __builtin_prefetch(packet.data());
        context_.loop().counters().mlx5ScatteredPackets += scattered != nullptr ? 1 : 0;
      }
      SendQueue* sendQueue = sendQueueFor(cqe, packet);
      context_.onReceived(sendQueue, packet, slot);
    });
  }

 private:
  DeviceContext& context_;
  CompletionQueue sendCompletions_;
  CompletionQueue receiveCompletions_;
  ReceiveQueue receiveQueue_;
  Doorbells doorbells_;
  DeviceMemory deviceMemory_;
  KeyQueue keys_{*this};
  const AtomicAbilities atomics_;
  bool wakesOnlyIfSolicited_ = false;
};

}  // namespace errand::detail::mlx5
