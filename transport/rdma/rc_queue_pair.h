#pragma once

#include <errand/transport/rdma/device_context.h>

namespace errand::detail {

inline constexpr int kMaxReadDepth = 16;
inline constexpr uint8_t kRetries = 7;

/// A reliably connected queue pair. A data path adds the posting.
class RcQueuePair : public QueuePair {
 public:
  ByteVector address() const override;
  Status connect(Bytes peerAddress) override;
  void halt() override;

  ibv_qp* qp() const { return pair_.get(); }
  SendQueue& sendQueue() const { return sendQueue_; }

 protected:
  static constexpr size_t kAddressBytes = 32;

  RcQueuePair(DeviceContext& context, SendQueue& sendQueue, Route route);

  /// What to create the queue pair with, so that the device context can pass its events to the send queue.
  ibv_qp_init_attr_ex wantedAttributes(ibv_cq* sends, ibv_cq* receives, ibv_srq* shared) const;
  /// Creates it with `create`, asking for less inline data for as long as that is refused.
  Status open(ibv_qp_init_attr_ex attributes, const std::function<ibv_qp*(ibv_qp_init_attr_ex&)>& create);
  /// For a subclass that has more to do once the queue pair has gone.
  void destroy() { pair_.reset(); }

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

  Status modify(ibv_qp_attr attributes, int mask, std::string_view action);

  Address own_;
  Owned<ibv_qp> pair_;
};

/// The `timeout` attribute with which all retries of a packet together take about half of `peerTimeout`.
uint8_t ackTimeoutFor(const Options& options);
/// For an RC queue pair that sends no packet, but takes work only once it is connected.
Status connectToItself(ibv_qp* pair, const Route& route, const Options& options);
/// The error for a completion with that status.
Error completionError(ibv_wc_status status);

}  // namespace errand::detail
