#pragma once

#include <errand/transport/mlx5/completion_queue.h>
#include <errand/transport/mlx5/device_memory.h>
#include <errand/transport/mlx5/doorbell.h>
#include <errand/transport/mlx5/key_queue.h>
#include <errand/transport/mlx5/strided_queue.h>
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
  /// `why` is that tags were asked for in vain.
  Status openWithoutTags(const Status& why);
  Status postReceives(std::span<Slot* const> slots) final;
  std::string remark() const final { return remark_; }
  bool hasWindows() const final { return keys_.available(); }
  void onAddressesChanged() override { keys_.closeIfIdle(); }
  bool arm() final;
  bool tryMoveToDevice(Segment& packet) final;
  void freeOnDevice(const Segment& packet) final { deviceMemory_.giveBack(packet); }

  DeviceContext& context() const { return context_; }
  const Options& options() const { return context_.loop().options(); }
  CompletionQueue& sendCompletions() { return sendCompletions_; }
  CompletionQueue& receiveCompletions() { return receiveCompletions_; }
  CompletionQueue& sendCompletionsOf(Qp::Role role) {
    return role == Qp::Role::TagCommands ? receiveCompletions_ : sendCompletions_;
  }
  bool isDc() const { return isDc_; }
  const QueuePlan& plan() const { return plan_; }
  QueueFactory& queues() { return *queues_; }
  ReceiveQueue& receiveQueue() { return receiveQueue_; }
  /// Null without multi-packet receives.
  StridedQueue* stridedQueue() { return stridedQueue_.get(); }
  /// A CQE has named an entry of the receive queue that is not posted.
  void onUnknownEntry();
  const AtomicAbilities& atomics() const { return atomics_; }
  Doorbells& doorbells() { return doorbells_; }
  KeyQueue& keys() { return keys_; }

 protected:
  DirectPath(DeviceContext& context, bool isDc);

  /// The most send CQEs that its links can have.
  virtual uint32_t sendCapacity() const { return context_.sendCapacity(); }

  /// Implements `pollReceives`. `sendQueueFor(cqe, packet)` says whose packet it is, if anybody's, and may
  /// take bytes off its front. The packet is empty if the receive has failed.
  template <class SendQueueFor>
  bool receive(SendQueueFor&& sendQueueFor) {
    return receiveCompletions_.poll(kPollBatch, [&](Cqe cqe) {
      Slot* slot = receiveQueue_.take(cqe.wqeIndex());
      const std::byte* scattered = cqe.scattered();
      const size_t room = scattered != nullptr ? Cqe::kMostScatteredBytes : Slot::kBytes;
      const bool sound = cqe.kind() == MLX5_CQE_RESP_SEND && cqe.sizeBytes() <= room;
      Bytes packet;
      if (slot == nullptr) [[unlikely]] {
        onUnknownEntry();
      } else if (!cqe.failed()) [[likely]] {
        packet = {scattered != nullptr ? scattered : slot->data, sound ? cqe.sizeBytes() : room};
        __builtin_prefetch(packet.data());
        context_.loop().counters().mlx5ScatteredPackets += scattered != nullptr ? 1 : 0;
      }
      SendQueue* sendQueue = sendQueueFor(cqe, packet);
      // A link takes an empty packet as malformed, and looks at no more.
      context_.onReceived(sendQueue, sound ? packet : Bytes(), slot);
    });
  }

 private:
  Status openQueues(const ibv_tm_cap* tags);

  DeviceContext& context_;
  CompletionQueue sendCompletions_;
  CompletionQueue receiveCompletions_;
  QueuePlan plan_;
  std::unique_ptr<QueueFactory> queues_;
  ReceiveQueue receiveQueue_;
  std::unique_ptr<StridedQueue> stridedQueue_;
  Doorbells doorbells_;
  DeviceMemory deviceMemory_;
  KeyQueue keys_{*this};
  const AtomicAbilities atomics_;
  const bool isDc_;
  std::string remark_;
  bool wakesOnlyIfSolicited_ = false;
};

}  // namespace errand::detail::mlx5
