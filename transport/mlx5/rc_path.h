#pragma once

#include <errand/transport/mlx5/direct_path.h>
#include <errand/transport/mlx5/queue_table.h>
#include <errand/transport/mlx5/wqe_ring.h>
#include <errand/transport/rdma/rc_queue_pair.h>

namespace errand::detail::mlx5 {

class DirectRcQueuePair;

class RcPath : public DirectPath {
 public:
  explicit RcPath(DeviceContext& context) : DirectPath(context, false) {}

  Result<std::unique_ptr<QueuePair>> createQueuePair(SendQueue& sendQueue, const Route& route) override;
  bool pollSends() final;
  bool pollReceives() override;

  void enrol(uint32_t qpNumber, DirectRcQueuePair& queuePair) { queuePairs_.add(qpNumber, queuePair); }
  /// The queue pair has been destroyed. Its CQEs must not be taken for those of the next with its number.
  void forget(uint32_t qpNumber);

 protected:
  DirectRcQueuePair* find(uint32_t qpNumber) const { return queuePairs_.find(qpNumber); }
  /// Also fails the send queue, if the CQE tells of an error.
  DirectRcQueuePair* queuePairOf(Cqe cqe);

 private:
  QueueTable<DirectRcQueuePair> queuePairs_;
};

class DirectRcQueuePair : public RcQueuePair {
 public:
  DirectRcQueuePair(RcPath& path, SendQueue& sendQueue, const Route& route);
  ~DirectRcQueuePair() override;

  /// Nothing may be posted to a fetcher.
  Status open(Qp::Role role = Qp::Role::Connection);

  uint64_t post(uint64_t begin, uint64_t end) final { return sends_.post(sendQueue_, begin, end); }
  Binder* binder() final { return path_.keys().binderOn(route_); }
  void onCompleted(Cqe cqe) { sendQueue_.onCompleted(sends_.retireThrough(cqe.wqeIndex())); }

 private:
  Status modify(const ibv_qp_attr& attributes, int mask, std::string_view action) final {
    return pair_->modify(attributes, mask, action);
  }

  RcPath& path_;
  std::unique_ptr<Qp> pair_;
  WqeRing sends_;
};

}  // namespace errand::detail::mlx5
