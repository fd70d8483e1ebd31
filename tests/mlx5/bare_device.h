#pragma once

#include <errand/transport/mlx5/completion_queue.h>
#include <errand/transport/mlx5/verbs_queues.h>
#include <errand/transport/mlx5/wqe_ring.h>

#include <cerrno>
#include <system_error>

namespace errand::test {

template <class T>
T* created(T* object, const char* what) {
  if (object == nullptr) throw std::system_error(errno, std::generic_category(), what);
  return object;
}

inline void require(int error, const char* what) {
  if (error != 0) throw std::system_error(error, std::generic_category(), what);
}

/// The first port that the options allow, with no transport on it.
struct BareDevice {
  /// Makes an RC queue pair or a DC initiator ready to send.
  void connectToItself(ibv_qp* pair) const { connect(pair, pair->qp_num, 0, 0); }

  /// The same, with another queue pair on this port.
  void connect(ibv_qp* pair, uint32_t peer, uint32_t peerSequence, uint32_t ownSequence) const {
    ibv_qp_attr attributes{};
    attributes.port_num = route.port;
    attributes.ah_attr = route.pathTo(route.address, options).value();
    attributes.path_mtu = static_cast<ibv_mtu>(route.address.mtu);
    attributes.dest_qp_num = peer;
    attributes.rq_psn = peerSequence;
    attributes.sq_psn = ownSequence;
    attributes.max_rd_atomic = attributes.max_dest_rd_atomic = 1;
    attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    attributes.timeout = 18;
    attributes.retry_cnt = 7;
    const auto enter = [&](ibv_qp_state state, int mask, int onlyOnRc) {
      attributes.qp_state = state;
      mask |= IBV_QP_STATE | (pair->qp_type == IBV_QPT_RC ? onlyOnRc : 0);
      require(ibv_modify_qp(pair, &attributes, mask), "ibv_modify_qp");
    };
    enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT, IBV_QP_ACCESS_FLAGS);
    enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU,
          IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    enter(IBV_QPS_RTS,
          IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC, 0);
  }

  Options options = Options().effective().value();
  detail::Route route = detail::Router(options).routes({}).value().front();
  ibv_context* context = route.device->context.get();
  detail::Owned<ibv_pd> domain{created(ibv_alloc_pd(context), "ibv_alloc_pd")};
  Counters counters;
  detail::mlx5::Doorbells doorbells{options.mlx5Doorbell, counters};
};

}  // namespace errand::test
