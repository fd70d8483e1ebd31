#pragma once

#include <errand/transport/rdma/device_context.h>

namespace errand::detail {

inline constexpr int kMaxReadDepth = 16;
inline constexpr uint8_t kRetries = 7;

/// Connects a reliably connected queue pair. A data path makes it, and adds the posting.
class RcQueuePair : public QueuePair {
 public:
  ByteVector address() const override;
  Status connect(Bytes peerAddress) override;
  void halt() override;

  /// 0 until it has been made.
  uint32_t number() const { return own_.number; }
  SendQueue& sendQueue() const { return sendQueue_; }

 protected:
  static constexpr size_t kAddressBytes = 32;

  RcQueuePair(DeviceContext& context, SendQueue& sendQueue, Route route);

  /// For the queue pair that has just been made.
  Status prepare(uint32_t number);
  /// As `modifyQp`.
  virtual Status modify(const ibv_qp_attr& attributes, int mask, std::string_view action) = 0;

  DeviceContext& context_;
  SendQueue& sendQueue_;
  const Route route_;

 private:
  struct Address {
    PortAddress port;
    uint32_t number;
    uint32_t firstSequence;
    /// Reads and atomics that this side can answer at a time.
    uint32_t readDepth;
  };
  static_assert(sizeof(Address) == kAddressBytes);

  Address own_;
};

/// The `timeout` attribute with which all retries of a packet together take about half of `peerTimeout`, if
/// each waits `backoff` times as long as the one before.
uint8_t ackTimeoutFor(const Options& options, uint64_t backoff = 1);
/// Moves a queue pair to `attributes.qp_state`. `mask` names the other attributes that count.
Status modifyQp(ibv_qp* pair, ibv_qp_attr attributes, int mask, std::string_view action);
/// For an RC queue pair that sends no packet, but takes work only once it is connected.
Status connectToItself(uint32_t number, const Route& route, const Options& options,
                       const std::function<Status(const ibv_qp_attr&, int, std::string_view)>& modify);
/// The error for a completion with that status.
Error completionError(ibv_wc_status status);

}  // namespace errand::detail
