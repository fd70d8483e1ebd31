#include <errand/transport/mlx5/dc_initiator.h>

#include <errand/transport/environment.h>
#include <errand/transport/rdma/rc_queue_pair.h>

#include <algorithm>

namespace errand::detail::mlx5 {
namespace {

// Duplicates and packets for closed links take buffers that no credit covers, so "receiver not ready" is no
// fault here. `peerTimeout` bounds the wait.
constexpr uint8_t kEndlessNotReadyRetries = 7;

Status modify(Qp& pair, ibv_qp_state state, ibv_qp_attr attributes, int mask) {
  attributes.qp_state = state;
  return pair.modify(attributes, mask, "setting up a DC initiator");
}

}  // namespace

Status Initiator::open() {
  const uint32_t blocks = path_.options().mlx5SendBlocks;
  auto pair = path_.queues().createQp(Qp::Role::Initiator, pool_.route(), blocks, nullptr);
  if (!pair) return pair.error();
  pair_ = *std::move(pair);
  queue_.open(pair_->layout(), blocks, path_.doorbells());
  senders_.resize(queue_.slots());
  return connect();
}

Status Initiator::connect() {
  const Route& route = pool_.route();
  const auto path = route.pathTo(route.address, path_.options());
  if (!path) return path.error();
  ibv_qp_attr attributes{};
  attributes.port_num = route.port;
  attributes.pkey_index = route.partitionIndex;
  attributes.path_mtu = static_cast<ibv_mtu>(route.address.mtu);
  attributes.ah_attr = *path;
  attributes.timeout = ackTimeoutFor(path_.options());
  attributes.retry_cnt = kRetries;
  attributes.rnr_retry = kEndlessNotReadyRetries;
  attributes.max_rd_atomic = std::clamp(route.device->attributes.max_qp_init_rd_atom, 1, kMaxReadDepth);
  Status status = modify(*pair_, IBV_QPS_INIT, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT);
  if (status) status = modify(*pair_, IBV_QPS_RTR, attributes, IBV_QP_PATH_MTU | IBV_QP_AV);
  if (!status) return status;
  // DC has a read depth of its own, which verbs does not report.
  do {
    status = modify(
        *pair_, IBV_QPS_RTS, attributes,
        IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
  } while (!status && (attributes.max_rd_atomic /= 2) > 0);
  return status;
}

void Initiator::onCompletion(Cqe cqe) {
  if (failed_) return;
  while (queue_.oldest() != cqe.wqeIndex() && queue_.oldest() != queue_.next()) deliverOldest();
  if (queue_.oldest() == queue_.next()) [[unlikely]]
    return path_.context().fail(Error(ErrorCode::Failed, "it completed work that was never posted"));
  if (!cqe.failed()) [[likely]]
    return deliverOldest();
  failed_ = mustReset_ = true;
  if (!cqe.flushed()) senders_[queue_.slotOf(queue_.oldest())]->onBlamed(cqe.error());
}

void Initiator::deliverOldest() {
  const uint16_t index = queue_.oldest();
  senders_[queue_.slotOf(index)]->onDelivered(queue_.retireThrough(index));
}

void Initiator::reset() {
  ++path_.context().loop().counters().mlx5InitiatorResets;
  if (const Status status = modify(*pair_, IBV_QPS_RESET, {}, 0); !status)
    path_.context().fail(status.error());
}

void Initiator::restart() {
  Listed::unlink();
  failed_ = mustReset_ = false;
  // If this fails so does every send queue, and then nothing is posted again.
  if (const Status status = connect(); !status) path_.context().fail(status.error());
  std::vector<uint16_t> unfinished;
  for (uint16_t index = queue_.oldest(); index != queue_.next(); index = queue_.after(index)) {
    unfinished.push_back(index);
  }
  for (auto index = unfinished.rbegin(); index != unfinished.rend(); ++index) {
    senders_[queue_.slotOf(*index)]->onReturned(queue_.numberAt(*index), queue_.copyAt(*index));
  }
  queue_.restart();
}

InitiatorPool::~InitiatorPool() {
  for (const auto& initiator : initiators_) all_.remove(*initiator);
}

Status InitiatorPool::open() {
  while (initiators_.size() < path_.options().mlx5DcInitiators) {
    auto initiator = std::make_unique<Initiator>(path_, *this);
    if (Status status = initiator->open(); !status) return status;
    all_.add(*initiator);
    idle_.push_back(initiator.get());
    initiators_.push_back(std::move(initiator));
  }
  return {};
}

Initiator* InitiatorPool::borrow() {
  if (idle_.empty()) return nullptr;
  Initiator* initiator = idle_.back();
  idle_.pop_back();
  return initiator;
}

Initiator& InitiatorPool::pickAtRandom() {
  return *initiators_[path_.context().loop().environment().random() % initiators_.size()];
}

bool Initiators::poll() {
  if (!reap()) return false;
  serve();
  return true;
}

void Initiators::recall(Initiator& initiator) {
  initiator.demandReset();
  markDue(initiator);
  serve();
}

bool Initiators::reap() {
  return path_.sendCompletions().poll(DirectPath::kPollBatch, [&](Cqe cqe) {
    if (Initiator* initiator = table_.find(cqe.qpNumber())) {
      initiator->onCompletion(cqe);
      markDue(*initiator);
    } else {
      path_.keys().onCompletion(cqe);
    }
  });
}

void Initiators::markDue(Initiator& initiator) {
  if (!initiator.linked()) due_.pushBack(initiator);
}

void Initiators::serve() {
  while (Initiator* initiator = due_.popFront()) {
    if (initiator->mustReset()) [[unlikely]] {
      initiator->reset();
      // None of its CQEs may be left when its indices start again.
      while (reap()) {
      }
      initiator->restart();
    }
    initiator->waiting().dispatch();
    initiator->pool().waiting().dispatch();
  }
}

}  // namespace errand::detail::mlx5
