#include <errand/transport/mlx5/rc_path.h>

#include <errand/transport/base/text.h>
#include <errand/transport/mlx5/matching_path.h>
#include <errand/transport/mlx5/mlx5_paths.h>

namespace errand::detail {
namespace mlx5 {

DirectRcQueuePair::DirectRcQueuePair(RcPath& path, SendQueue& sendQueue, const Route& route)
    : RcQueuePair(path.context(), sendQueue, route), path_(path) {
  atomics_ = path.atomics();
}

DirectRcQueuePair::~DirectRcQueuePair() {
  if (!pair_) return;
  pair_.reset();
  path_.forget(number());
}

Status DirectRcQueuePair::open(Qp::Role role) {
  const uint32_t blocks =
      std::min<uint32_t>(path_.options().mlx5SendBlocks, SendQueue::kDepth * kMaxWqeBlocks);
  auto pair = path_.queues().createQp(role, route_, blocks, &sendQueue_);
  if (!pair) return pair.error();
  pair_ = *std::move(pair);
  maxInlineBytes_ = maxInlineBytesWith(0);
  if (role == Qp::Role::Connection) sends_.open(pair_->layout(), blocks, path_.doorbells());
  Status status = prepare(pair_->number());
  if (status) path_.enrol(number(), *this);
  return status;
}

Result<std::unique_ptr<QueuePair>> RcPath::createQueuePair(SendQueue& sendQueue, const Route& route) {
  auto queuePair = std::make_unique<DirectRcQueuePair>(*this, sendQueue, route);
  if (Status status = queuePair->open(); !status) return status.error();
  return std::unique_ptr<QueuePair>(std::move(queuePair));
}

void RcPath::forget(uint32_t qpNumber) {
  queuePairs_.remove(qpNumber);
  receiveCompletions().disown(qpNumber);
  while (pollSends()) {
  }
}

DirectRcQueuePair* RcPath::queuePairOf(Cqe cqe) {
  DirectRcQueuePair* queuePair = queuePairs_.find(cqe.qpNumber());
  if (cqe.failed() && queuePair != nullptr && queuePair->sendQueue().status()) [[unlikely]]
    queuePair->sendQueue().fail(cqe.error());
  return queuePair;
}

bool RcPath::pollSends() {
  return sendCompletions().poll(kPollBatch, [&](Cqe cqe) {
    if (DirectRcQueuePair* queuePair = queuePairOf(cqe)) return queuePair->onCompleted(cqe);
    keys().onCompletion(cqe);
  });
}

bool RcPath::pollReceives() {
  return receive([&](Cqe cqe, Bytes&) {
    DirectRcQueuePair* queuePair = queuePairOf(cqe);
    return queuePair != nullptr && !cqe.failed() ? &queuePair->sendQueue() : nullptr;
  });
}

namespace {

Result<std::unique_ptr<DataPath>> createRcPath(DeviceContext& context) {
  Status matches;
  if (context.tagUser() != nullptr) {
    auto matching = createMatchingRcPath(context);
    if (matching) return matching;
    matches = matching.error();
  }
  auto path = std::make_unique<RcPath>(context);
  if (Status status = path->openWithoutTags(matches); !status) return status.error();
  return std::unique_ptr<DataPath>(std::move(path));
}

std::string describeRcOffloads(const Device& device, const Options& options) {
  return concat(DirectPath::describe(device, false), ", ", describeRcMatching(device, options));
}

}  // namespace
}  // namespace mlx5

const DataPathKind& mlx5RcDataPath() {
  static constexpr DataPathKind kKind{.name = "mlx5-rc",
                                      .check = mlx5::DirectPath::check,
                                      .create = mlx5::createRcPath,
                                      .describe = mlx5::describeRcOffloads};
  return kKind;
}

}  // namespace errand::detail
