#include "queue_pair.h"

#include <algorithm>
#include <bit>

#include "context.h"
#include "device.h"
#include "report.h"

namespace nic {
namespace {

using Type = QueuePair::Type;

struct Transition {
  Type type;
  ibv_qp_state from;
  ibv_qp_state to;
  int required;
  int optional;
};

constexpr int kPlace = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr int kSending =
    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr int kReceiving = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER;
constexpr int kWhileSending = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;

// The kernel's rules, without alternate paths and the drained state.
constexpr Transition kTransitions[] = {
    {Type::kRc, IBV_QPS_RESET, IBV_QPS_INIT, kPlace | IBV_QP_ACCESS_FLAGS, 0},
    {Type::kRc, IBV_QPS_INIT, IBV_QPS_INIT, 0, kPlace | IBV_QP_ACCESS_FLAGS},
    {Type::kRc, IBV_QPS_INIT, IBV_QPS_RTR,
     kReceiving | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC,
     IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {Type::kRc, IBV_QPS_RTR, IBV_QPS_RTS, kSending, kWhileSending},
    {Type::kRc, IBV_QPS_RTS, IBV_QPS_RTS, 0, kWhileSending},
    {Type::kDcInitiator, IBV_QPS_RESET, IBV_QPS_INIT, kPlace, 0},
    {Type::kDcInitiator, IBV_QPS_INIT, IBV_QPS_INIT, IBV_QP_STATE, kPlace},
    {Type::kDcInitiator, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_PATH_MTU, IBV_QP_PKEY_INDEX | IBV_QP_AV},
    {Type::kDcInitiator, IBV_QPS_RTR, IBV_QPS_RTS, kSending, IBV_QP_MIN_RNR_TIMER},
    {Type::kDcInitiator, IBV_QPS_RTS, IBV_QPS_RTS, IBV_QP_STATE, IBV_QP_MIN_RNR_TIMER},
    {Type::kDcTarget, IBV_QPS_RESET, IBV_QPS_INIT, kPlace | IBV_QP_ACCESS_FLAGS, 0},
    {Type::kDcTarget, IBV_QPS_INIT, IBV_QPS_RTR, kReceiving, 0},
};

void checkTransition(Type type, ibv_qp_state from, ibv_qp_state to, int mask) {
  if (type != Type::kDcTarget && (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))) {
    return require((mask & ~IBV_QP_STATE) == 0, EINVAL, "this state change takes no attributes");
  }
  for (const Transition& rule : kTransitions) {
    if (rule.type != type || rule.from != from || rule.to != to) continue;
    require((mask & rule.required) == rule.required, EINVAL, "the mask lacks a required attribute");
    require((mask & ~(rule.required | rule.optional | IBV_QP_STATE)) == 0, EINVAL,
            "the mask has an attribute that this state change does not take");
    return;
  }
  throw Refusal{EINVAL, "no such state change"};
}

}  // namespace

QueuePair::QueuePair(Context& context, Resources resources, const Shape& shape)
    : context_(context),
      resources_(std::move(resources)),
      shape_(shape),
      number_(context.device().addQp(*this)) {
  uint16_t firstIndex = context.settings().counterStart;
  ReceiveQueue* queue = resources_.sharedQueue.get();
  if (shape.receives) queue = &ownQueue_.emplace(resources_.domain, *shape.receives, firstIndex);
  if (shape.type != Type::kDcInitiator) responder_.emplace(*this, queue);
  if (shape.sends) {
    requester_.emplace(*this, *shape.sends, *shape.doorbell, firstIndex);
  } else if (shape.fetches && shape.type != Type::kDcTarget) {
    requester_.emplace(*this);
  }
}

QueuePair::~QueuePair() {
  requester_.reset();
  responder_.reset();
  context_.asyncEvents().forget(&eventsReported_);
  context_.device().removeQp(number_);
}

void QueuePair::modify(const ib_uverbs_modify_qp& command) {
  auto next = (command.attr_mask & IBV_QP_STATE) != 0 ? static_cast<ibv_qp_state>(command.qp_state) : state();
  checkTransition(shape_.type, state(), next, command.attr_mask);
  checkValues(command);
  store(command);
  if (next != state()) enter(next);
}

void QueuePair::checkValues(const ib_uverbs_modify_qp& command) const {
  auto check = [&](int attribute, bool valid, const char* why) {
    require((command.attr_mask & attribute) == 0 || valid, EINVAL, why);
  };
  check(IBV_QP_CUR_STATE, command.cur_qp_state == state(), "cur_qp_state is not the current state");
  check(IBV_QP_PORT, command.port_num == 1, "port_num is not 1");
  check(IBV_QP_PKEY_INDEX, command.pkey_index < context_.partitions().size(),
        "pkey_index is outside the table");
  check(IBV_QP_MAX_QP_RD_ATOMIC, !dc() || command.max_rd_atomic <= context_.settings().maxDcFetches,
        "max_rd_atomic is too large for DC");
  check(IBV_QP_PATH_MTU, command.path_mtu >= IBV_MTU_256 && command.path_mtu <= IBV_MTU_4096, "bad path_mtu");
  check(IBV_QP_DEST_QPN, command.dest_qp_num <= kMask24, "dest_qp_num exceeds 24 bits");
  check(IBV_QP_MAX_QP_RD_ATOMIC, command.max_rd_atomic <= kMaxFetches, "max_rd_atomic is too large");
  check(IBV_QP_MAX_DEST_RD_ATOMIC, command.max_dest_rd_atomic <= kMaxFetches,
        "max_dest_rd_atomic is too large");
  check(IBV_QP_MIN_RNR_TIMER, command.min_rnr_timer < 32, "min_rnr_timer exceeds 5 bits");
  check(IBV_QP_TIMEOUT, command.timeout < 32, "timeout exceeds 5 bits");
  check(IBV_QP_RETRY_CNT, command.retry_cnt < 8, "retry_cnt exceeds 3 bits");
  check(IBV_QP_RNR_RETRY, command.rnr_retry < 8, "rnr_retry exceeds 3 bits");
  if ((command.attr_mask & IBV_QP_AV) != 0) {
    const Port& port = context_.port();
    port.checkSource(command.dest.port_num, command.dest.is_global != 0, command.dest.sgid_index);
    if (!dc()) port.resolve(command.dest.sgid_index, command.dest.dgid);
  }
}

void QueuePair::store(const ib_uverbs_modify_qp& command) {
  auto take = [&](int attribute, auto& field, auto value) {
    if ((command.attr_mask & attribute) != 0) field = value;
  };
  QpAttributes& to = attributes_;
  take(IBV_QP_AV, to.dest, command.dest);
  if ((command.attr_mask & IBV_QP_AV) != 0) counters.trafficClass = command.dest.traffic_class;
  if ((command.attr_mask & IBV_QP_PKEY_INDEX) != 0) {
    to.pkey_index = command.pkey_index;
    to.partitionKey = context_.partitions()[command.pkey_index];
  }
  take(IBV_QP_RQ_PSN, to.rq_psn, command.rq_psn & kMask24);
  take(IBV_QP_SQ_PSN, to.sq_psn, command.sq_psn & kMask24);
  take(IBV_QP_DEST_QPN, to.dest_qp_num, command.dest_qp_num);
  take(IBV_QP_ACCESS_FLAGS, to.qp_access_flags, command.qp_access_flags);
  take(IBV_QP_PATH_MTU, to.path_mtu, command.path_mtu);
  take(IBV_QP_MIN_RNR_TIMER, to.min_rnr_timer, command.min_rnr_timer);
  take(IBV_QP_PORT, to.port_num, command.port_num);
  take(IBV_QP_TIMEOUT, to.timeout, command.timeout);
  take(IBV_QP_RETRY_CNT, to.retry_cnt, command.retry_cnt);
  take(IBV_QP_RNR_RETRY, to.rnr_retry, command.rnr_retry);
  // The device keeps these as logarithms. A responder's depth of 0 still turns reads and atomics off.
  take(IBV_QP_MAX_QP_RD_ATOMIC, to.max_rd_atomic, std::bit_ceil(command.max_rd_atomic));
  take(IBV_QP_MAX_DEST_RD_ATOMIC, to.max_dest_rd_atomic,
       command.max_dest_rd_atomic == 0 ? 0 : std::bit_ceil(command.max_dest_rd_atomic));
}

void QueuePair::enter(ibv_qp_state next) {
  attributes_.qp_state = next;
  if (next == IBV_QPS_RESET) {
    if (requester_) requester_->reset();
    if (responder_) responder_->reset();
    if (ownQueue_) ownQueue_->reset();
    attributes_ = {};
  } else if (next == IBV_QPS_RTR) {
    const ib_uverbs_qp_dest& address = attributes_.dest;
    peer_ = {attributes_.dest_qp_num, 0, context_.port().route(address), address.is_global != 0,
             address.sgid_index};
    if (shape_.type == Type::kDcTarget) counters.targetDscp = 0;
    if (responder_) responder_->start();
  } else if (next == IBV_QPS_RTS) {
    if (requester_) requester_->start();
  } else if (next == IBV_QPS_ERR) {
    if (requester_) requester_->flush();
    if (responder_) responder_->flush();
    const uint64_t events = responder_ && resources_.sharedQueue ? context_.settings().lastWqeEvents : 0;
    for (uint64_t raised = 0; raised < events; ++raised) raise(IBV_EVENT_QP_LAST_WQE_REACHED);
  }
}

ib_uverbs_query_qp_resp QueuePair::query() const {
  ib_uverbs_query_qp_resp reply{};
  reply.qp_state = reply.cur_qp_state = attributes_.qp_state;
  reply.dest = attributes_.dest;
  reply.pkey_index = attributes_.pkey_index;
  reply.rq_psn = attributes_.rq_psn;
  reply.sq_psn = attributes_.sq_psn;
  reply.dest_qp_num = attributes_.dest_qp_num;
  reply.qp_access_flags = attributes_.qp_access_flags;
  reply.path_mtu = attributes_.path_mtu;
  reply.max_rd_atomic = attributes_.max_rd_atomic;
  reply.max_dest_rd_atomic = attributes_.max_dest_rd_atomic;
  reply.min_rnr_timer = attributes_.min_rnr_timer;
  reply.port_num = attributes_.port_num;
  reply.timeout = attributes_.timeout;
  reply.retry_cnt = attributes_.retry_cnt;
  reply.rnr_retry = attributes_.rnr_retry;
  reply.sq_sig_all = shape_.signalsAll;
  if (ownQueue_) {
    reply.max_recv_wr = ownQueue_->layout().entries;
    reply.max_recv_sge = ownQueue_->layout().entryBytes / sizeof(mlx5_wqe_data_seg);
  }
  return reply;
}

bool QueuePair::fail(std::optional<ibv_event_type> event) {
  if (shape_.type == Type::kDcTarget || state() == IBV_QPS_RESET || state() == IBV_QPS_ERR) return false;
  if (event) raise(*event);
  enter(IBV_QPS_ERR);
  return true;
}

bool QueuePair::isReachedBy(const Packet& request) const {
  constexpr uint16_t kFullMember = 0x8000;
  uint16_t own = attributes_.partitionKey;
  return request.card == context_.port().card() && request.fabric == context_.settings().fabric &&
         ((own ^ request.partitionKey) & ~kFullMember) == 0 &&
         ((own | request.partitionKey) & kFullMember) != 0;
}

void QueuePair::raise(ibv_event_type event) {
  if (!shape_.throughDevx) return context_.asyncEvents().push(shape_.handle, event, &eventsReported_);
  // As in the kernel, such an event can still be read after its queue pair has been destroyed.
  for (const Subscription& each : subscriptions_) {
    if (each.event == event) each.channel->push(each.cookie, 0, nullptr);
  }
}

void QueuePair::subscribe(uint16_t type, std::shared_ptr<EventQueue> channel, uint64_t cookie) {
  using Known = std::pair<uint16_t, ibv_event_type>;
  static constexpr Known kEvents[] = {{0x02, IBV_EVENT_COMM_EST},
                                      {0x05, IBV_EVENT_QP_FATAL},
                                      {0x10, IBV_EVENT_QP_REQ_ERR},
                                      {0x11, IBV_EVENT_QP_ACCESS_ERR},
                                      {0x13, IBV_EVENT_QP_LAST_WQE_REACHED}};
  const Known* found = std::ranges::find(kEvents, type, &Known::first);
  require(found != std::end(kEvents), EINVAL, "a queue pair has no such event");
  require(context_.settings().devxErrorEvents != 0 || found->second == IBV_EVENT_QP_LAST_WQE_REACHED, EINVAL,
          "the firmware keeps that event from DEVX");
  subscriptions_.push_back({found->second, std::move(channel), cookie});
}

void QueuePair::setRetryTuning(uint8_t logPacketsPerAck, uint8_t logBackoff) {
  counters.packetsPerAck = 1 << (attributes_.logPacketsPerAck = logPacketsPerAck);
  attributes_.logBackoff = logBackoff;
}

QueuePair* QueuePair::addInitiator() {
  try {
    initiators_.push_back(std::make_unique<QueuePair>(
        context_, resources_, Shape{.type = Type::kDcInitiator, .throughDevx = true, .fetches = true}));
  } catch (const Refusal&) {
    return nullptr;
  }
  QueuePair& added = *initiators_.back();
  const SharedReceiveQueue::DcParameters& parameters = *sharedQueue()->dcParameters;
  added.attributes_.partitionKey = context_.partitions()[parameters.partitionIndex];
  added.attributes_.path_mtu = parameters.mtu;
  added.attributes_.timeout = parameters.timeout;
  added.attributes_.retry_cnt = added.attributes_.rnr_retry = 7;
  added.attributes_.max_rd_atomic = 1;
  added.enter(IBV_QPS_RTS);
  return &added;
}

void QueuePair::completeReceive(const Completion& completion) {
  if (tags() != nullptr) return tags()->complete(number_, completion);
  resources_.receiveCq->add(number_, shape_.userIndex, completion);
}

bool QueuePair::step(Time now, Time& wakeAt) {
  if (state() == IBV_QPS_ERR && responder_) responder_->flush();
  bool any = requester_ && requester_->step(now, wakeAt);
  for (const auto& initiator : initiators_) any = initiator->step(now, wakeAt) || any;
  std::erase_if(initiators_, [](const auto& initiator) { return initiator->requester()->idle(); });
  return any;
}

}  // namespace nic
