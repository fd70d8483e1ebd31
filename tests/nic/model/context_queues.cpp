// The firmware commands that make queues through DEVX, and the events of those queues.

#include <rdma/mlx5_user_ioctl_cmds.h>

#include <bit>

#include "context.h"
#include "device.h"
#include "fields.h"
#include "firmware.h"
#include "method.h"

namespace nic {
namespace {

// Marks the handles of these objects. No key, which is its own handle, has the bit.
constexpr uint32_t kDevxHandle = 1U << 31;

// Decodes cs_res, or half of cs_req.
uint32_t scatterBytesFor(uint64_t code, const CompletionQueue& cq) {
  require(code <= 2 && code * 32 <= cq.scatterBytes(), EINVAL, "the CQEs are too small for that scatter");
  return code * 32;
}

void readStrides(Bytes queue, const Settings& settings, uint32_t entryBytes, SharedReceiveQueue::Shape& to) {
  require(settings.multiPacket != 0, EINVAL, "multi-packet receives are off");
  // Four bits with a sign, counted from 512 strides.
  int logStrides = 9 + (static_cast<int>(get(queue, {0x134, 4})) ^ 8) - 8;
  require(logStrides == 3 || logStrides == 4, EINVAL, "an entry has 8 or 16 strides");
  to.strides = 1 << logStrides;
  to.strideBytes = 64 << get(queue, {0x13d, 3});
  require(to.strideBytes >= 256 && to.strideBytes <= 4096, EINVAL, "a stride is no MTU");
  require(entryBytes >= (1 + to.strides) * sizeof(mlx5_wqe_data_seg), EINVAL,
          "an entry has no room for a segment for each stride");
}

}  // namespace

void Context::createDevxObject(Method& method) {
  Bytes in = method.input(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN);
  uint64_t opcode = get(in, kOpcode);
  if (opcode == kCreateKey) return createIndirectKey(method);
  require(settings_.removed == 0, EIO, "the card has been removed");
  require(settings_.devxQueues != 0, EPERM, "queues may not be made through DEVX");
  std::span<uint8_t> out = method.output(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT);
  __u64& reply = method.handle(MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE);
  uint32_t number = ++lastHandle_;
  uint32_t handle = number | kDevxHandle;
  if (opcode == kCreateRmp || opcode == kCreateXrq) {
    auto queue = opcode == kCreateRmp ? makeRmp(part(in, 0x100)) : makeXrq(part(in, 0x80));
    srqs_[handle] = std::move(queue);
  } else {
    require(opcode == kCreateQp || opcode == kCreateDct, EPROTONOSUPPORT, "the object is not modelled");
    require(qps_.size() < settings_.maxQps, ENOMEM, "past max_qps");
    auto qp = opcode == kCreateQp ? makeQp(in) : makeDct(part(in, 0x80));
    number = qp->number();
    qps_[handle] = std::move(qp);
  }
  ++counters.devxQueues;
  answerCreate(out, number);
  reply = handle;
}

void Context::destroyDevxObject(uint32_t handle) {
  if ((handle & kDevxHandle) == 0) return removeIndirect(handle);
  if (qps_.erase(handle) == 0) removeUnused(srqs_, handle);
}

std::shared_ptr<SharedReceiveQueue> Context::makeSharedQueue(Bytes queue, std::unique_ptr<TagList> tags,
                                                             bool forDc) {
  require(settings_.sharedQueues != 0, EINVAL, "shared receive queues are off");
  uint64_t type = get(queue, {0, 4});
  require(type <= (tags ? 3 : 1), EINVAL, "no such type of work queue here");
  require(get(queue, {0x4}) == 0, EOPNOTSUPP, "signatures are not modelled");
  uint32_t entryBytes = 1 << get(queue, {0x10c, 4});
  uint64_t entries = uint64_t{1} << get(queue, {0x11b, 5});
  require(entryBytes >= 32 && entryBytes <= 512, EINVAL, "bad log_wq_stride");
  require(entries <= kMaxQueueEntries, EINVAL, "too large");
  const auto& ring = find(umems_, get(queue, {0x160, 32}));
  const auto& record = find(umems_, get(queue, {0x140, 32}));
  SharedReceiveQueue::Shape shape{.cyclic = (type & 1) != 0, .forDc = forDc, .umems = {ring, record}};
  if (type >= 2) readStrides(queue, settings_, entryBytes, shape);
  ReceiveQueue::Layout layout{ring->ring(entries * entryBytes), record->records(get(queue, {0x80, 64})),
                              static_cast<uint32_t>(entries), entryBytes};
  return std::make_shared<SharedReceiveQueue>(0, find(domains_, get(queue, {0x48, 24})), layout, settings_,
                                              *asyncEvents_, std::move(tags), std::move(shape));
}

std::shared_ptr<SharedReceiveQueue> Context::makeRmp(Bytes context) {
  require(get(context, {0x8, 4}) == 1, EINVAL, "an RMP starts in the ready state");
  require(get(context, {0x20}) == 0, EOPNOTSUPP, "entries without a header are not modelled");
  return makeSharedQueue(part(context, 0x180), nullptr, false);
}

std::shared_ptr<SharedReceiveQueue> Context::makeXrq(Bytes context) {
  require(get(context, {0x14, 4}) == 1, EOPNOTSUPP, "an XRQ is modelled only for tag matching");
  require(settings_.tagMatching != 0, EINVAL, "tag matching is off");
  require(get(context, {0x1c, 4}) <= 1, EINVAL, "no such offload");
  bool forDc = get(context, {0x7f}) != 0;
  require(!forDc || settings_.matchesOnDc(), EINVAL, "tag matching on DC is off");
  uint64_t logEntries = get(context, {0x100, 4});
  require(logEntries != 0 && logEntries <= std::bit_width(settings_.maxTags), EINVAL,
          "bad log_matching_list_sz");
  auto tags = std::make_unique<TagList>((1 << logEntries) - 1, find(cqs_, get(context, {0x48, 24})),
                                        get(context, {0x28, 24}));
  auto queue = makeSharedQueue(part(context, 0x400), std::move(tags), forDc);
  queue->offloadsRendezvous = get(context, {0x1c, 4}) != 0;
  return queue;
}

const std::shared_ptr<SharedReceiveQueue>& Context::sharedQueueNumbered(uint32_t number) const {
  return find(srqs_, srqs_.contains(number) ? number : number | kDevxHandle);
}

std::shared_ptr<QueuePair> Context::makeQp(Bytes in) {
  constexpr uint64_t kRc = 0;
  constexpr uint64_t kDci = 5;
  constexpr uint64_t kShared = 1;
  constexpr uint64_t kNoReceives = 3;
  Bytes context = part(in, 0xc0);
  uint64_t service = get(context, {0x8, 8});
  require(service == kRc || service == kDci, EOPNOTSUPP, "only RC and DC are modelled");
  require(service == kRc || settings_.dc != 0, EINVAL, "DC is off");
  require(get(context, {0x13, 2}) == 3, EINVAL, "pm_state is not migrated");
  // Firmware with only the free-running clock knows no other value.
  require((settings_.freeRunningClock != 0) == (get(context, {0x58, 2}) == 0), EINVAL,
          "ts_format names a clock that the card lacks");
  uint64_t receives = get(context, {0x565, 3});
  require(receives == kShared || receives == kNoReceives, EOPNOTSUPP,
          "a receive queue of its own is not modelled");
  const auto& ring = find(umems_, get(in, {0x840, 32}));
  const auto& record = find(umems_, get(context, {0x720, 32}));
  QueuePair::Resources resources{
      find(domains_, get(context, {0x28, 24})),
      find(cqs_, get(context, {0x3e8, 24})),
      find(cqs_, get(context, {0x4e8, 24})),
      receives == kShared ? sharedQueueNumbered(get(context, {0x568, 24})) : nullptr,
      {ring, record}};
  QueuePair::Shape shape{.type = service == kRc ? QueuePair::Type::kRc : QueuePair::Type::kDcInitiator,
                         .throughDevx = true,
                         .userIndex = static_cast<uint32_t>(get(context, {0x88, 24}))};
  SendRegister& doorbell = doorbells_.registerOnPage(get(context, {0x68, 24}));
  uint32_t* records = record->records(get(context, {0x500, 64}));
  if (get(context, {0x50}) == 0) {
    uint32_t blocks = 1 << get(context, {0x51, 4});
    shape.sends = {ring->ring(blocks * MLX5_SEND_WQE_BB), blocks, &records[MLX5_SND_DBR]};
    shape.doorbell = &doorbell;
  }
  uint64_t offload = get(context, {0x18, 4});
  shape.fetches = offload != 0;
  require(offload == 0 || (offload == 1 && service == kRc && !shape.sends && resources.sharedQueue &&
                           resources.sharedQueue->offloadsRendezvous && !resources.sharedQueue->forDc()),
          EINVAL, "rendezvous needs RC, no send queue, and an XRQ that offloads it");
  uint64_t replies = get(context, {0x630, 8});
  require(replies >> 4 == (replies & 0xf), EINVAL, "bad cs_req");
  shape.replyScatterBytes = scatterBytesFor(replies & 0xf, *resources.sendCq);
  shape.receiveScatterBytes = scatterBytesFor(get(context, {0x638, 8}), resources.completesReceivesOn());
  return std::make_shared<QueuePair>(*this, std::move(resources), shape);
}

std::shared_ptr<QueuePair> Context::makeDct(Bytes context) {
  require(settings_.dc != 0, EINVAL, "DC is off");
  const auto& cq = find(cqs_, get(context, {0x48, 24}));
  QueuePair::Resources resources{find(domains_, get(context, {0xc8, 24})), cq, cq,
                                 sharedQueueNumbered(get(context, {0xa8, 24}))};
  const SharedReceiveQueue& queue = *resources.sharedQueue;
  require(queue.tags() == nullptr || queue.forDc(), EINVAL, "the XRQ was not made for DC");
  uint64_t offload = get(context, {0x18, 4});
  require(offload == 0 || (offload == 1 && queue.offloadsRendezvous && queue.dcParameters), EINVAL,
          "rendezvous needs an XRQ that offloads it, and has its DC parameters");
  uint64_t scatter = get(context, {0x88, 8});
  require(scatter != 1, EINVAL, "a DC target scatters 64 bytes or nothing");
  QueuePair::Shape shape{.type = QueuePair::Type::kDcTarget,
                         .throughDevx = true,
                         .fetches = offload != 0,
                         .userIndex = static_cast<uint32_t>(get(context, {0x28, 24})),
                         .dcKey = get(context, {0x100, 64}),
                         .receiveScatterBytes = scatterBytesFor(scatter, resources.completesReceivesOn())};
  auto target = std::make_shared<QueuePair>(*this, std::move(resources), shape);
  startTarget(context, *target);
  return target;
}

void Context::modifyDevxObject(Method& method) {
  require(settings_.removed == 0, EIO, "the card has been removed");
  Bytes in = method.input(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_IN);
  uint32_t handle = method.handle(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_HANDLE);
  method.output(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_OUT);
  if (get(in, kOpcode) != kSetXrqDcParameters) return changeState(in, *find(qps_, handle));

  SharedReceiveQueue& queue = *find(srqs_, handle);
  require((get(in, kObjectNumber) | kDevxHandle) == handle, EINVAL, "the command names another queue");
  require(queue.forDc(), EINVAL, "the XRQ was not made for DC");
  SharedReceiveQueue::DcParameters parameters{static_cast<uint8_t>(get(in, {0x83, 5})),
                                              static_cast<uint8_t>(get(in, {0x8d, 3})),
                                              static_cast<uint16_t>(get(in, {0x90, 16}))};
  require(parameters.mtu >= IBV_MTU_256 && parameters.mtu <= IBV_MTU_4096, EINVAL, "bad mtu");
  require(parameters.partitionIndex < partitions_.size(), EINVAL, "pkey_table_index is outside the table");
  queue.dcParameters = parameters;
}

void Context::subscribe(Method& method) {
  constexpr size_t kMostTypes = 16;
  auto channel = device_.events().findEvents(method.handle(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_HANDLE));
  require(channel && channel->kind() == EventQueue::Kind::kDevx, EBADF, "no such event channel");
  uint32_t handle = method.handle(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE);
  require((handle & kDevxHandle) != 0, EINVAL, "only queues that were made through DEVX have such events");
  auto cookie = method.value<uint64_t>(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_COOKIE);
  Bytes list = method.input(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_TYPE_NUM_LIST);
  require(!list.empty() && list.size() % 2 == 0 && list.size() / 2 <= kMostTypes, EINVAL,
          "bad list of events");
  for (; !list.empty(); list = list.subspan(2)) {
    auto type = load<uint16_t>(list.data());
    if (qps_.contains(handle)) {
      qps_[handle]->subscribe(type, channel, cookie);
      continue;
    }
    // The catastrophic errors of an RMP and an XRQ, which never happen here.
    require(type == (find(srqs_, handle)->tags() == nullptr ? 0x12 : 0x18), EINVAL,
            "the queue has no such event");
  }
}

}  // namespace nic
