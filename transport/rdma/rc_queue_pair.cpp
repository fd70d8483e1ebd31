#include <errand/transport/rdma/rc_queue_pair.h>

#include <errand/transport/base/text.h>
#include <errand/transport/environment.h>

#include <algorithm>

namespace errand::detail {
namespace {

// Credit rules out "receiver not ready", so it is an error after a few tries. Seven would mean for ever.
constexpr uint8_t kNotReadyRetries = 6;
constexpr uint8_t kNotReadyWait = 24;  // 41 ms.

}  // namespace

uint8_t ackTimeoutFor(const Options& options, uint64_t backoff) {
  const auto tryTime = [](int exponent) { return Duration(4096LL << exponent); };
  const Duration total = std::clamp<Duration>(options.peerTimeout / 2, tryTime(14) * (kRetries + 1),
                                              tryTime(20) * (kRetries + 1));
  int64_t firstTries = 0;  // What all the tries together come to.
  for (int tries = 0; tries <= kRetries; ++tries) firstTries = firstTries * backoff + 1;
  uint8_t exponent = 1;
  while (tryTime(exponent + 1) * firstTries <= total) ++exponent;
  return exponent;
}

Error completionError(ibv_wc_status status) {
  const std::string_view hint = status == IBV_WC_RETRY_EXC_ERR  ? "the peer's RDMA port does not answer"
                                : status == IBV_WC_WR_FLUSH_ERR ? "the RDMA queue pair failed"
                                                                : "an RDMA operation failed";
  return {ErrorCode::Disconnected, concat(hint, ": ", ibv_wc_status_str(status))};
}

Status modifyQp(ibv_qp* pair, ibv_qp_attr attributes, int mask, std::string_view action) {
  const int error = ibv_modify_qp(pair, &attributes, IBV_QP_STATE | mask);
  return error == 0 ? Status() : systemError(action, error);
}

Status connectToItself(uint32_t number, const Route& route, const Options& options,
                       const std::function<Status(const ibv_qp_attr&, int, std::string_view)>& modify) {
  const auto path = route.pathTo(route.address, options);
  if (!path) return path.error();
  ibv_qp_attr attributes{};
  attributes.port_num = route.port;
  attributes.pkey_index = route.partitionIndex;
  attributes.ah_attr = *path;
  attributes.path_mtu = static_cast<ibv_mtu>(route.address.mtu);
  attributes.dest_qp_num = number;
  constexpr std::pair<ibv_qp_state, int> kSteps[] = {
      {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
      {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
      {IBV_QPS_RTS,
       IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC}};
  for (const auto& [state, mask] : kSteps) {
    attributes.qp_state = state;
    if (Status status = modify(attributes, mask, "connecting a queue pair to itself"); !status) return status;
  }
  return {};
}

RcQueuePair::RcQueuePair(DeviceContext& context, SendQueue& sendQueue, Route route)
    : context_(context),
      sendQueue_(sendQueue),
      route_(std::move(route)),
      own_{route_.address, 0, static_cast<uint32_t>(context.loop().environment().random()) & k24Bits,
           static_cast<uint32_t>(std::clamp(context.device().attributes.max_qp_rd_atom, 1, kMaxReadDepth))} {
  atomics_ = AtomicAbilities::ofVerbs(context.device());
}

Status RcQueuePair::prepare(uint32_t number) {
  own_.number = number;
  ibv_qp_attr initial{};
  initial.qp_state = IBV_QPS_INIT;
  initial.port_num = route_.port;
  initial.pkey_index = route_.partitionIndex;
  initial.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                            (atomics_.updates != 0 ? IBV_ACCESS_REMOTE_ATOMIC : 0);
  return modify(initial, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "preparing a queue pair");
}

ByteVector RcQueuePair::address() const {
  ByteVector address;
  append(address, bytesOf(own_));
  return address;
}

Status RcQueuePair::connect(Bytes peerAddress) {
  ByteReader reader(peerAddress);
  const auto peer = reader.read<Address>();
  if (!reader.ok() || peer.number > k24Bits || peer.firstSequence > k24Bits || peer.readDepth == 0) {
    return Error(ErrorCode::Protocol, "the peer's RDMA address is malformed");
  }
  const auto path = route_.pathTo(peer.port, context_.loop().options());
  if (!path) return path.error();

  ibv_qp_attr receiving{};
  receiving.qp_state = IBV_QPS_RTR;
  receiving.ah_attr = *path;
  receiving.path_mtu = static_cast<ibv_mtu>(std::min(own_.port.mtu, peer.port.mtu));
  receiving.dest_qp_num = peer.number;
  receiving.rq_psn = peer.firstSequence;
  receiving.max_dest_rd_atomic = own_.readDepth;
  receiving.min_rnr_timer = kNotReadyWait;
  const std::string action = concat("connecting from ", route_.describe());
  Status status = modify(receiving,
                         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                         action);
  if (!status) return status;

  ibv_qp_attr sending{};
  sending.qp_state = IBV_QPS_RTS;
  sending.sq_psn = own_.firstSequence;
  sending.timeout = ackTimeoutFor(context_.loop().options());
  sending.retry_cnt = kRetries;
  sending.rnr_retry = kNotReadyRetries;
  sending.max_rd_atomic = std::min<uint32_t>(
      peer.readDepth, std::clamp(context_.device().attributes.max_qp_init_rd_atom, 1, kMaxReadDepth));
  return modify(
      sending, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
      action);
}

void RcQueuePair::halt() {
  ibv_qp_attr failed{};
  failed.qp_state = IBV_QPS_ERR;
  // If the device refuses, nothing is flushed, and the send queue destroys the queue pair.
  (void)modify(failed, 0, "halting a queue pair");
}

}  // namespace errand::detail
