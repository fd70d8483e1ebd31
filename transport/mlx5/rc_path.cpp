#include <errand/transport/mlx5/direct_path.h>
#include <errand/transport/mlx5/mlx5_paths.h>
#include <errand/transport/mlx5/queue_table.h>
#include <errand/transport/mlx5/send_queue.h>
#include <errand/transport/rdma/rc_pipe.h>

namespace errand::detail {
namespace mlx5 {
namespace {

class DirectRcPipe;

class RcPath final : public DirectPath {
 public:
  explicit RcPath(Hub& hub) : DirectPath(hub) {}

  Result<std::unique_ptr<Pipe>> createPipe(Lane& lane, const Route& route) override;
  bool pollSends() override;
  bool pollReceives() override;

  /// The queue pair has been destroyed. Its CQEs must not be taken for those of the next with its number.
  void forget(uint32_t queuePair) {
    pipes_.remove(queuePair);
    receiveCompletions().disown(queuePair);
    while (pollSends()) {
    }
  }

 private:
  /// Also fails the lane, if the CQE tells of an error.
  DirectRcPipe* pipeOf(Cqe cqe);

  QueueTable<DirectRcPipe> pipes_;
};

class DirectRcPipe final : public RcPipe {
 public:
  DirectRcPipe(RcPath& path, Lane& lane, const Route& route) : RcPipe(path.hub(), lane, route), path_(path) {}
  ~DirectRcPipe() override {
    if (queuePair() == nullptr) return;
    const uint32_t number = queuePair()->qp_num;
    destroy();
    path_.forget(number);
  }

  Status open() {
    const uint32_t blocks = std::min<uint32_t>(path_.options().mlx5SendBlocks, Lane::kDepth * kMaxWqeBlocks);
    const auto create = [&](ibv_qp_init_attr_ex& attributes) {
      attributes.cap = SendQueue::capacityFor(blocks);
      mlx5dv_qp_init_attr direct = path_.receiverAttributes();
      return mlx5dv_create_qp(hub_.device().context.get(), &attributes, &direct);
    };
    const Status status =
        RcPipe::open(wantedAttributes(path_.sendCompletions().get(), path_.receiveCompletions().get(),
                                      path_.receiveQueue()),
                     create);
    maxInlineBytes_ = maxInlineBytesWith(0);
    return status ? sends_.open(queuePair(), blocks, path_.doorbells()) : status;
  }

  uint64_t post(uint64_t begin, uint64_t end) override { return sends_.post(lane_, begin, end); }
  void onCompleted(Cqe cqe) { lane_.onCompleted(sends_.retireThrough(cqe.wqeIndex())); }

 private:
  RcPath& path_;
  SendQueue sends_;
};

Result<std::unique_ptr<Pipe>> RcPath::createPipe(Lane& lane, const Route& route) {
  auto pipe = std::make_unique<DirectRcPipe>(*this, lane, route);
  if (Status status = pipe->open(); !status) return status.error();
  pipes_.add(pipe->queuePair()->qp_num, *pipe);
  return std::unique_ptr<Pipe>(std::move(pipe));
}

DirectRcPipe* RcPath::pipeOf(Cqe cqe) {
  DirectRcPipe* pipe = pipes_.find(cqe.queuePair());
  if (cqe.failed() && pipe != nullptr && pipe->lane().status()) [[unlikely]]
    pipe->lane().fail(cqe.error());
  return pipe;
}

bool RcPath::pollSends() {
  return sendCompletions().poll(kPollBatch, [&](Cqe cqe) {
    if (DirectRcPipe* pipe = pipeOf(cqe)) pipe->onCompleted(cqe);
  });
}

bool RcPath::pollReceives() {
  return receive([&](Cqe cqe, Bytes&) {
    DirectRcPipe* pipe = pipeOf(cqe);
    return pipe != nullptr && !cqe.failed() ? &pipe->lane() : nullptr;
  });
}

Result<std::unique_ptr<DataPath>> createRcPath(Hub& hub) {
  auto path = std::make_unique<RcPath>(hub);
  if (Status status = path->open(); !status) return status.error();
  return std::unique_ptr<DataPath>(std::move(path));
}

}  // namespace
}  // namespace mlx5

const DataPathKind& mlx5RcDataPath() {
  static constexpr DataPathKind kKind{"mlx5-rc", mlx5::DirectPath::check, mlx5::createRcPath};
  return kKind;
}

}  // namespace errand::detail
