#include "context.h"

#include <rdma/mlx5-abi.h>

#include <bit>

#include "command.h"
#include "device.h"

namespace nic {
namespace {

constexpr uint32_t kExtended = IB_USER_VERBS_CMD_FLAG_EXTENDED;

constexpr uint32_t kVectors = 4;

bool destroys(uint32_t code) {
  constexpr uint32_t kCodes[] = {IB_USER_VERBS_CMD_DEALLOC_PD, IB_USER_VERBS_CMD_DEREG_MR,
                                 IB_USER_VERBS_CMD_DEALLOC_MW, IB_USER_VERBS_CMD_DESTROY_AH,
                                 IB_USER_VERBS_CMD_DESTROY_CQ, IB_USER_VERBS_CMD_DESTROY_SRQ,
                                 IB_USER_VERBS_CMD_DESTROY_QP};
  return std::ranges::count(kCodes, code) != 0;
}

// The extended command has the plain one's fields, less the reply address, and then options of its own.
ib_uverbs_create_qp qpRequest(Command& command) {
  if (!command.extended()) return command.request<ib_uverbs_create_qp>();
  auto extended = command.request<ib_uverbs_ex_create_qp>();
  require(extended.comp_mask == 0 && extended.create_flags == 0, EOPNOTSUPP,
          "creation flags are not modelled");
  ib_uverbs_create_qp plain{};
  std::memcpy(reinterpret_cast<uint8_t*>(&plain) + sizeof(plain.response), &extended,
              sizeof(plain) - sizeof(plain.response));
  return plain;
}

QueuePair::Type typeOf(const ib_uverbs_create_qp& request, uint32_t flags, const Settings& settings) {
  if (request.qp_type == IBV_QPT_RC) return QueuePair::Type::kRc;
  require(request.qp_type == IBV_QPT_DRIVER, EOPNOTSUPP, "only RC and DC are modelled");
  require(settings.dc != 0, EOPNOTSUPP, "DC is off");
  if ((flags & MLX5_QP_FLAG_TYPE_DCT) == 0) return QueuePair::Type::kDcInitiator;
  require(request.is_srq != 0, EINVAL, "a DC target needs a shared receive queue");
  return QueuePair::Type::kDcTarget;
}

// What the kernel makes of a request.
QueuePair::Shape shapeOf(QueuePair::Type type, const ib_uverbs_create_qp& request,
                         const mlx5_ib_create_qp& driver, const QueuePair::Resources& resources) {
  QueuePair::Shape shape{.type = type,
                         .signalsAll = request.sq_sig_all != 0,
                         .userIndex = driver.uidx,
                         .handle = request.user_handle,
                         .dcKey = driver.access_key};
  auto* rings = reinterpret_cast<uint8_t*>(driver.buf_addr);
  auto* records = reinterpret_cast<uint32_t*>(driver.db_addr);
  if (!resources.sharedQueue && driver.rq_wqe_count != 0)
    shape.receives = {rings, &records[MLX5_RCV_DBR], driver.rq_wqe_count, 1U << driver.rq_wqe_shift};
  if (driver.sq_wqe_count != 0)
    shape.sends = {rings + (driver.rq_wqe_count << driver.rq_wqe_shift), driver.sq_wqe_count,
                   &records[MLX5_SND_DBR]};
  shape.fetches = !shape.sends && resources.sharedQueue && resources.sharedQueue->tags() != nullptr;
  if ((driver.flags & MLX5_QP_FLAG_SCATTER_CQE) == 0) return shape;
  // The kernel turns scattering on for a DC target only with 128-byte entries.
  uint32_t room = resources.completesReceivesOn().scatterBytes();
  if (type == QueuePair::Type::kRc || room == 64) shape.receiveScatterBytes = room;
  if (shape.signalsAll || (driver.flags & MLX5_QP_FLAG_ALLOW_SCATTER_CQE) != 0)
    shape.replyScatterBytes = resources.sendCq->scatterBytes();
  return shape;
}

}  // namespace

Context::Context(Device& device, uint8_t card, int fd)
    : device_(device),
      port_(device.ports().at(card)),
      partitions_(port_.readPartitions()),
      settings_(cardSettings(card)),
      doorbells_(fd, settings_),
      window_(fd) {}

void Context::execute(Command& command) {
  require(settings_.removed == 0 || destroys(command.code()), EIO, "the card has been removed");
  if (command.code() == IB_USER_VERBS_CMD_GET_CONTEXT) return open(command);
  require(serial_ != 0, EINVAL, "the context is not open yet");
  switch (command.code()) {
    case IB_USER_VERBS_CMD_QUERY_DEVICE:
    case IB_USER_VERBS_CMD_QUERY_DEVICE | kExtended:
      return describeDevice(command, port_, settings_);
    case IB_USER_VERBS_CMD_QUERY_PORT:
      ++counters.portQueries;
      return describePort(command, port_, partitions_.size(), settings_);

    case IB_USER_VERBS_CMD_ALLOC_PD:
      return createDomain(command);
    case IB_USER_VERBS_CMD_DEALLOC_PD:
      removeUnused(domains_, command.request<ib_uverbs_dealloc_pd>().pd_handle);
      return;
    case IB_USER_VERBS_CMD_REG_MR:
      return registerMemory(command);
    case IB_USER_VERBS_CMD_DEREG_MR:
      return deregisterMemory(command);
    case IB_USER_VERBS_CMD_ALLOC_MW:
      return createWindow(command);
    case IB_USER_VERBS_CMD_DEALLOC_MW:
      return removeIndirect(command.request<ib_uverbs_dealloc_mw>().mw_handle);
    case IB_USER_VERBS_CMD_CREATE_AH:
      return createAddress(command);
    case IB_USER_VERBS_CMD_DESTROY_AH:
      return require(addresses_.erase(command.request<ib_uverbs_destroy_ah>().ah_handle) != 0, EINVAL,
                     "no such object");

    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
      return command.reply<uint32_t>(device_.events().openEvents(EventQueue::Kind::kCompletion)->fd());
    case IB_USER_VERBS_CMD_CREATE_CQ: {
      auto plain = command.request<ib_uverbs_create_cq>();
      return createCq(command,
                      {plain.user_handle, plain.cqe, plain.comp_vector, plain.comp_channel, 0, 0, 0});
    }
    case IB_USER_VERBS_CMD_CREATE_CQ | kExtended:
      return createCq(command, command.request<ib_uverbs_ex_create_cq>());
    case IB_USER_VERBS_CMD_DESTROY_CQ:
      return command.reply(
          removeUnused(cqs_, command.request<ib_uverbs_destroy_cq>().cq_handle)->eventsReported());

    case IB_USER_VERBS_CMD_CREATE_SRQ:
      return createSrq(command, command.request<ib_uverbs_create_srq>(), nullptr);
    case IB_USER_VERBS_CMD_CREATE_XSRQ:
      return createTagSrq(command);
    case IB_USER_VERBS_CMD_MODIFY_SRQ:
      return modifySrq(command);
    case IB_USER_VERBS_CMD_QUERY_SRQ:
      return command.reply(find(srqs_, command.request<ib_uverbs_query_srq>().srq_handle)->query());
    case IB_USER_VERBS_CMD_DESTROY_SRQ:
      return command.reply(
          removeUnused(srqs_, command.request<ib_uverbs_destroy_srq>().srq_handle)->eventsReported());

    case IB_USER_VERBS_CMD_CREATE_QP:
    case IB_USER_VERBS_CMD_CREATE_QP | kExtended:
      return createQp(command);
    case IB_USER_VERBS_CMD_MODIFY_QP:
    case IB_USER_VERBS_CMD_MODIFY_QP | kExtended:
      return modifyQp(command);
    case IB_USER_VERBS_CMD_QUERY_QP:
      return command.reply(find(qps_, command.request<ib_uverbs_query_qp>().qp_handle)->query());
    case IB_USER_VERBS_CMD_DESTROY_QP:
      return command.reply(
          removeUnused(qps_, command.request<ib_uverbs_destroy_qp>().qp_handle)->eventsReported());

    default:
      throw Refusal{EOPNOTSUPP, "the command is not modelled"};
  }
}

void Context::open(Command& command) {
  require(serial_ == 0, EINVAL, "the context is open already");
  command.request<ib_uverbs_get_context>();
  // libmlx5 asks for DEVX first, and again without when it is refused.
  bool wantsDevx = command.driverRequest<mlx5_ib_alloc_ucontext_req_v2>().flags != 0;
  if (wantsDevx && settings_.devx != 1) throw Refusal{EOPNOTSUPP, nullptr};
  asyncEvents_ = device_.events().openEvents(EventQueue::Kind::kAsync);
  serial_ = ++counters.contextsOpened;
  ib_uverbs_get_context_resp reply{};
  reply.async_fd = asyncEvents_->fd();
  reply.num_comp_vectors = kVectors;
  command.reply(reply);
  describeContext(command, doorbells_);
}

void Context::createDomain(Command& command) {
  domains_[++lastHandle_] = std::make_shared<Domain>();
  command.reply(lastHandle_);
  command.driverReply(mlx5_ib_alloc_pd_resp{lastHandle_});
}

void Context::createAddress(Command& command) {
  auto request = command.request<ib_uverbs_create_ah>();
  const ib_uverbs_ah_attr& address = request.attr;
  port_.checkSource(address.port_num, address.is_global != 0, address.grh.sgid_index);
  auto mac = port_.resolve(address.grh.sgid_index, address.grh.dgid);
  addresses_[++lastHandle_] = find(domains_, request.pd_handle);
  command.reply(lastHandle_);
  mlx5_ib_create_ah_resp reply{};
  reply.response_length = sizeof(reply);
  std::ranges::copy(mac, reply.dmac);
  command.driverReply(reply);
}

void Context::createCq(Command& command, const ib_uverbs_ex_create_cq& request) {
  auto driver = command.driverRequest<mlx5_ib_create_cq>();
  require(request.cqe < kMaxCqEntries && request.comp_vector < kVectors, EINVAL, "bad size or vector");
  counters.completionVector = request.comp_vector;
  require(driver.cqe_size == 64 || driver.cqe_size == 128, EINVAL, "bad entry size");
  require(driver.cqe_comp_en == 0 && driver.flags == 0 &&
              (request.flags & ~IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN) == 0,
          EOPNOTSUPP, "compression, padding and time stamps are not modelled");
  std::shared_ptr<EventQueue> channel;
  if (request.comp_channel >= 0) {
    channel = device_.events().findEvents(request.comp_channel);
    require(channel && channel->kind() == EventQueue::Kind::kCompletion, EBADF, "no such completion channel");
  }
  CompletionQueue::Layout layout{reinterpret_cast<uint8_t*>(driver.buf_addr),
                                 reinterpret_cast<uint32_t*>(driver.db_addr), std::bit_ceil(request.cqe + 1),
                                 driver.cqe_size, request.flags != 0};
  uint32_t handle = ++lastHandle_;
  cqs_[handle] = std::make_shared<CompletionQueue>(handle, request.user_handle, layout,
                                                   settings_.counterStart, std::move(channel), *asyncEvents_);
  ib_uverbs_ex_create_cq_resp reply{};
  reply.base.cq_handle = handle;
  reply.base.cqe = layout.entries - 1;
  reply.response_length = sizeof(reply);
  command.extended() ? command.reply(reply) : command.reply(reply.base);
  command.driverReply(mlx5_ib_create_cq_resp{handle, 0});
}

void Context::createTagSrq(Command& command) {
  auto request = command.request<ib_uverbs_create_xsrq>();
  require(request.srq_type == IBV_SRQT_TM, EOPNOTSUPP, "XRC is not modelled");
  require(settings_.tagMatching != 0, EINVAL, "tag matching is off");
  require(request.max_num_tags != 0 && request.max_num_tags <= settings_.maxTags, EINVAL, "bad max_num_tags");
  createSrq(command, {0, request.user_handle, request.pd_handle, request.max_wr, request.max_sge, 0},
            std::make_unique<TagList>(request.max_num_tags, find(cqs_, request.cq_handle),
                                      command.driverRequest<mlx5_ib_create_srq>().uidx));
}

void Context::createSrq(Command& command, const ib_uverbs_create_srq& request,
                        std::unique_ptr<TagList> tags) {
  auto driver = command.driverRequest<mlx5_ib_create_srq>();
  require(settings_.sharedQueues != 0, EOPNOTSUPP, "shared receive queues are off");
  require(request.max_wr < kMaxQueueEntries && request.max_sge <= kMaxReceiveSegments, EINVAL, "too large");
  require(driver.flags == 0, EOPNOTSUPP, "signatures are not modelled");
  ReceiveQueue::Layout layout{reinterpret_cast<uint8_t*>(driver.buf_addr),
                              reinterpret_cast<uint32_t*>(driver.db_addr), std::bit_ceil(request.max_wr + 1),
                              std::max(32U, std::bit_ceil(16 * (request.max_sge + 1)))};
  auto srq = std::make_shared<SharedReceiveQueue>(request.user_handle, find(domains_, request.pd_handle),
                                                  layout, settings_, *asyncEvents_, std::move(tags),
                                                  SharedReceiveQueue::Shape());
  srqs_[++lastHandle_] = srq;
  ib_uverbs_create_srq_resp reply{};
  reply.srq_handle = reply.srqn = lastHandle_;
  reply.max_wr = srq->query().max_wr;
  reply.max_sge = srq->query().max_sge;
  command.reply(reply);
  command.driverReply(mlx5_ib_create_srq_resp{lastHandle_, 0});
}

void Context::modifySrq(Command& command) {
  auto request = command.request<ib_uverbs_modify_srq>();
  require(request.attr_mask == IBV_SRQ_LIMIT, EINVAL, "only the limit can change");
  find(srqs_, request.srq_handle)->setLimit(request.srq_limit);
}

void Context::createQp(Command& command) {
  constexpr uint32_t kKnownFlags = MLX5_QP_FLAG_SCATTER_CQE | MLX5_QP_FLAG_ALLOW_SCATTER_CQE |
                                   MLX5_QP_FLAG_BFREG_INDEX | MLX5_QP_FLAG_TYPE_DCT | MLX5_QP_FLAG_TYPE_DCI;
  ib_uverbs_create_qp request = qpRequest(command);
  auto driver = command.driverRequest<mlx5_ib_create_qp>();
  QueuePair::Type type = typeOf(request, driver.flags, settings_);
  require((driver.flags & ~kKnownFlags) == 0, EOPNOTSUPP, "a creation flag is not modelled");
  require(driver.sq_wqe_count <= kMaxQueueEntries && driver.rq_wqe_count <= kMaxQueueEntries, EINVAL,
          "too large");
  require(qps_.size() < settings_.maxQps, ENOMEM, "past max_qps");
  QueuePair::Resources resources{find(domains_, request.pd_handle), find(cqs_, request.send_cq_handle),
                                 find(cqs_, request.recv_cq_handle),
                                 request.is_srq != 0 ? find(srqs_, request.srq_handle) : nullptr};

  require(type == QueuePair::Type::kRc || !resources.sharedQueue || resources.sharedQueue->tags() == nullptr,
          EINVAL, "tag matching on DC needs DEVX");

  mlx5_ib_create_qp_resp driverReply{};
  QueuePair::Shape shape = shapeOf(type, request, driver, resources);
  if ((driver.flags & MLX5_QP_FLAG_BFREG_INDEX) != 0) {
    shape.doorbell = &doorbells_.dynamicRegister(driver.bfreg_index);
  } else if (type != QueuePair::Type::kDcTarget) {
    driverReply.bfreg_index = doorbells_.chooseStatic();
    shape.doorbell = &doorbells_.staticRegister(driverReply.bfreg_index);
  }
  auto qp = std::make_shared<QueuePair>(*this, std::move(resources), shape);
  qps_[++lastHandle_] = qp;

  ib_uverbs_create_qp_resp reply{};
  reply.qp_handle = lastHandle_;
  reply.qpn = type == QueuePair::Type::kDcTarget ? 0 : qp->number();  // A target is told when it is ready.
  reply.max_send_wr = request.max_send_wr;
  reply.max_recv_wr = request.max_recv_wr;
  reply.max_send_sge = request.max_send_sge;
  reply.max_recv_sge = request.max_recv_sge;
  reply.max_inline_data = request.max_inline_data;
  command.reply(reply);
  command.driverReply(driverReply);
}

void Context::modifyQp(Command& command) {
  auto request = command.request<ib_uverbs_modify_qp>();
  QueuePair& qp = *find(qps_, request.qp_handle);
  require(!qp.changedByFirmware(), EINVAL, "the kernel has lost track of the state, which DEVX has changed");
  qp.modify(request);
  if (!command.extended()) return;
  command.reply(ib_uverbs_ex_modify_qp_resp{0, sizeof(ib_uverbs_ex_modify_qp_resp)});
  command.driverReply(mlx5_ib_modify_qp_resp{sizeof(mlx5_ib_modify_qp_resp), qp.number(), 0, 0});
}

bool Context::step(Time now, Time& wakeAt) {
  if (settings_.removed != 0) return false;
  doorbells_.poll(now, cqs_);
  bool any = false;
  for (auto& [handle, qp] : qps_) any = qp->step(now, wakeAt) || any;
  return any;
}

void Context::publish() {
  if (settings_.holdCompletions != 0 || settings_.removed != 0) return;
  // An overflow flushes queue pairs into other CQs, which must not keep entries back either.
  for (bool again = true; std::exchange(again, false);) {
    for (auto& [cqHandle, cq] : cqs_) {
      if (!cq->publish()) {
        for (auto& [qpHandle, qp] : qps_) {
          if (qp->uses(cq.get())) qp->fail(IBV_EVENT_QP_FATAL);
        }
        again = true;
      }
      cq->notify();
    }
  }
}

bool Context::set(std::string_view name, std::string_view value) {
  uint64_t wasDown = settings_.portDown;
  uint64_t wasRemoved = settings_.removed;
  if (!settings_.set(name, value)) return false;
  // A card that comes back is another to those who had it open.
  settings_.removed |= wasRemoved;
  if (settings_.removed != wasRemoved) {
    if (asyncEvents_) {
      asyncEvents_->push(0, IBV_EVENT_DEVICE_FATAL, nullptr);
      asyncEvents_->hangUp();
    }
    for (const auto& channel : devxEvents_) channel->hangUp();
  }
  if (settings_.portDown != wasDown && asyncEvents_) {
    asyncEvents_->push(1, wasDown != 0 ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR, nullptr);
  }
  return true;
}

int Context::failQps(uint32_t number) {
  int failed = 0;
  for (auto& [handle, qp] : qps_) {
    if ((number == 0 || number == qp->number()) && qp->fail(IBV_EVENT_QP_FATAL)) ++failed;
  }
  return failed;
}

}  // namespace nic
