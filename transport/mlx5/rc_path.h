#pragma once

#include <errand/transport/mlx5/direct_path.h>
#include <errand/transport/mlx5/queue_table.h>
#include <errand/transport/mlx5/send_queue.h>
#include <errand/transport/rdma/rc_pipe.h>

namespace errand::detail::mlx5 {

class DirectRcPipe;

class RcPath : public DirectPath {
 public:
  explicit RcPath(Hub& hub) : DirectPath(hub, queryAtomics(hub.device(), false)) {}

  Result<std::unique_ptr<Pipe>> createPipe(Lane& lane, const Route& route) override;
  bool pollSends() final;
  bool pollReceives() override;

  void enrol(uint32_t queuePair, DirectRcPipe& pipe) { pipes_.add(queuePair, pipe); }
  /// The queue pair has been destroyed. Its CQEs must not be taken for those of the next with its number.
  void forget(uint32_t queuePair);

 protected:
  DirectRcPipe* find(uint32_t queuePair) const { return pipes_.find(queuePair); }
  /// Also fails the lane, if the CQE tells of an error.
  DirectRcPipe* pipeOf(Cqe cqe);

 private:
  QueueTable<DirectRcPipe> pipes_;
};

class DirectRcPipe : public RcPipe {
 public:
  DirectRcPipe(RcPath& path, Lane& lane, const Route& route);
  ~DirectRcPipe() override;

  /// With `sends` off it has no send queue, and nothing may be posted.
  Status open(bool sends = true);

  uint64_t post(uint64_t begin, uint64_t end) final { return sends_.post(lane_, begin, end); }
  void onCompleted(Cqe cqe) { lane_.onCompleted(sends_.retireThrough(cqe.wqeIndex())); }

 private:
  RcPath& path_;
  SendQueue sends_;
};

}  // namespace errand::detail::mlx5
