#include <errand/transport/mlx5/rc_path.h>

#include <errand/transport/base/text.h>
#include <errand/transport/mlx5/matching_path.h>
#include <errand/transport/mlx5/mlx5_paths.h>

namespace errand::detail {
namespace mlx5 {

DirectRcPipe::DirectRcPipe(RcPath& path, Lane& lane, const Route& route)
    : RcPipe(path.hub(), lane, route), path_(path) {
  atomics_ = path.atomics();
}

DirectRcPipe::~DirectRcPipe() {
  if (queuePair() == nullptr) return;
  const uint32_t number = queuePair()->qp_num;
  destroy();
  path_.forget(number);
}

Status DirectRcPipe::open(bool sends) {
  const uint32_t blocks = std::min<uint32_t>(path_.options().mlx5SendBlocks, Lane::kDepth * kMaxWqeBlocks);
  const auto create = [&](ibv_qp_init_attr_ex& attributes) {
    attributes.cap = sends ? SendQueue::capacityFor(blocks) : ibv_qp_cap{};
    mlx5dv_qp_init_attr direct = path_.receiverAttributes();
    return mlx5dv_create_qp(hub_.device().context.get(), &attributes, &direct);
  };
  Status status = RcPipe::open(
      wantedAttributes(path_.sendCompletions().get(), path_.receiveCompletions().get(), path_.receiveQueue()),
      create);
  maxInlineBytes_ = maxInlineBytesWith(0);
  if (status && sends) status = sends_.open(queuePair(), blocks, path_.doorbells());
  if (status) path_.enrol(queuePair()->qp_num, *this);
  return status;
}

Result<std::unique_ptr<Pipe>> RcPath::createPipe(Lane& lane, const Route& route) {
  auto pipe = std::make_unique<DirectRcPipe>(*this, lane, route);
  if (Status status = pipe->open(); !status) return status.error();
  return std::unique_ptr<Pipe>(std::move(pipe));
}

void RcPath::forget(uint32_t queuePair) {
  pipes_.remove(queuePair);
  receiveCompletions().disown(queuePair);
  while (pollSends()) {
  }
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

namespace {

Result<std::unique_ptr<DataPath>> createRcPath(Hub& hub) {
  if (hub.tagUser() != nullptr) {
    auto matching = MatchingPath::create(hub);
    if (matching) return matching;
    hub.loop().log(LogLevel::Info, concat("matching tags in software: ", hub.device().name, ": ",
                                          matching.error().message()));
  }
  auto path = std::make_unique<RcPath>(hub);
  if (Status status = path->open(); !status) return status.error();
  return std::unique_ptr<DataPath>(std::move(path));
}

std::string describeRcOffloads(const Device& device, const Options& options) {
  return concat(DirectPath::describe(device, false), ", ", MatchingPath::describe(device, options));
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
