#include <errand/transport/mlx5/devx_queues.h>

#include <errand/transport/mlx5/devx_events.h>
#include <errand/transport/mlx5/direct_path.h>
#include <errand/transport/mlx5/state_commands.h>
#include <errand/transport/rdma/rc_queue_pair.h>

#include <bit>
#include <cerrno>

namespace errand::detail::mlx5 {
namespace {

struct DevxDeleter {
  void operator()(mlx5dv_devx_obj* object) const { mlx5dv_devx_obj_destroy(object); }
  void operator()(mlx5dv_devx_umem* memory) const { mlx5dv_devx_umem_dereg(memory); }
  void operator()(mlx5dv_devx_uar* page) const { mlx5dv_devx_free_uar(page); }
};
template <class T>
using DevxOwned = std::unique_ptr<T, DevxDeleter>;

/// A firmware object, with the ring and the doorbell records that it uses.
struct Object {
  /// The records follow the ring.
  Status allocate(ibv_context* context, size_t sizeBytes) {
    ringBytes = sizeBytes;
    auto mapped = Mapping::anonymous(roundUp(ringBytes + 2 * sizeof(uint32_t), pageBytes()));
    if (!mapped) return mapped.error();
    pages = *std::move(mapped);
    if (Status status = pages.keepFromChildren(); !status) return status;
    // Pages that are pinned only for reading could be parted from the device by the first write.
    memory.reset(mlx5dv_devx_umem_reg(context, pages.data(), pages.size(), IBV_ACCESS_LOCAL_WRITE));
    return memory ? Status() : pinningError("pinning a queue for DEVX", errno);
  }
  uint32_t* records() const { return reinterpret_cast<uint32_t*>(pages.data() + ringBytes); }

  Status create(ibv_context* context, Command& command, std::string_view action) {
    handle.reset(mlx5dv_devx_obj_create(context, command.in.data(), command.sizeBytes, command.out.data(),
                                        command.out.size()));
    if (!handle) return command.refusal(action, errno);
    number = command.createdNumber();
    return {};
  }
  int modify(Command& command) const {
    return mlx5dv_devx_obj_modify(handle.get(), command.in.data(), command.sizeBytes, command.out.data(),
                                  command.out.size());
  }

  Mapping pages;
  size_t ringBytes = 0;
  DevxOwned<mlx5dv_devx_umem> memory;
  DevxOwned<mlx5dv_devx_obj> handle;
  uint32_t number = 0;
};

uint32_t numberOf(ibv_pd* domain) {
  mlx5dv_pd found{};
  mlx5dv_obj object{};
  object.pd = {domain, &found};
  mlx5dv_init_obj(&object, MLX5DV_OBJ_PD);
  return found.pdn;
}

/// A shared receive queue: an XRQ if it matches tags, and otherwise an RMP.
struct SharedQueue : Object {
  /// Allocates its ring, and describes that in `queue`.
  Status prepare(ibv_pd* domain, uint32_t capacity, const QueuePlan& plan, Fields queue) {
    const Strides strides = plan.strides;
    const bool strided = plan.multiPacket.used();
    // The last entry is never filled.
    const uint32_t entries = std::bit_ceil((strided ? capacity / strides.slotsPerEntry() : capacity) + 1);
    const uint32_t entryBytes = ReceiveQueue::entryBytesFor(strided ? strides.perEntry() : 1);
    if (Status status = allocate(domain->context, size_t{entries} * entryBytes); !status) return status;
    layout = {pages.data(), entries, entryBytes, &records()[MLX5_RCV_DBR]};
    queue.set({0, 4}, (strided ? 2 : 0) | (plan.trueCyclic.used() ? 1 : 0));  // wq_type
    queue.set({0x48, 24}, numberOf(domain));
    queue.set({0x80, 64}, ringBytes);  // dbr_addr
    queue.set({0x10c, 4}, std::countr_zero(entryBytes));
    queue.set({0x11b, 5}, std::countr_zero(entries));
    queue.set({0x140, 32}, memory->umem_id);
    queue.set({0x160, 32}, memory->umem_id);
    if (!strided) return {};
    // These count from 512 strides, with a sign, and from 64 bytes.
    queue.set({0x134, 4}, std::countr_zero(strides.perEntry()) - 9);
    queue.set({0x13d, 3}, std::countr_zero(strides.sizeBytes) - 6);
    return {};
  }

  Status createRmp(ibv_pd* domain, uint32_t capacity, const QueuePlan& plan) {
    Command command(0x90c, 0x8c0);
    const Fields context = command.fields().at(0x100);
    context.set({0x8, 4}, 1);  // state: ready
    const Status status = prepare(domain, capacity, plan, context.at(0x180));
    return status ? create(domain->context, command, "creating a shared receive queue through DEVX") : status;
  }

  Status createXrq(DirectPath& path, const ibv_tm_cap& tags, bool fetches) {
    ibv_pd* domain = path.context().memory().get();
    Command command(0x717, 0xac0);
    const Fields context = command.fields().at(0x80);
    context.set({0x14, 4}, 1);                // topology: tag matching
    context.set({0x1c, 4}, fetches ? 1 : 0);  // offload: rendezvous
    context.set({0x48, 24}, path.receiveCompletions().number());
    context.set({0x7f}, path.isDc() ? 1 : 0);
    context.set({0x100, 4}, std::bit_width(tags.max_num_tags));  // The list always has a spare entry.
    const Status status = prepare(domain, path.context().receiveCapacity(), path.plan(), context.at(0x400));
    return status ? create(domain->context, command, "creating a tag-matching queue through DEVX") : status;
  }

  ReceiveLayout layout;
};

class DevxQp final : public Qp {
 public:
  DevxQp(DirectPath& path, Role role, const Route& route, Object object, const SendLayout& layout,
         DevxEvents& events)
      : object_(std::move(object)), states_(path, role, route, layout), events_(events) {
    layout_ = layout;
  }
  ~DevxQp() override {
    if (subscription_) events_.forget(*subscription_);
  }

  Status reportTo(SendQueue& owner) {
    const auto subscription = events_.subscribe(object_.handle.get(), owner);
    if (subscription) subscription_ = *subscription;
    return subscription.status();
  }

  Status modify(const ibv_qp_attr& attributes, int, std::string_view action) override {
    return states_.apply(attributes, action, [&](Command& command) { return object_.modify(command); });
  }

 private:
  const Object object_;
  StateCommands states_;
  DevxEvents& events_;
  std::optional<uint64_t> subscription_;
};

struct DevxTarget final : DcTarget {
  Object object;
};

class DevxQueues final : public QueueFactory {
 public:
  explicit DevxQueues(DirectPath& path)
      : path_(path), domain_(path.context().memory().get()), events_(path.context()) {}
  Status open(const ibv_tm_cap* tags);

  Result<std::unique_ptr<Qp>> createQp(Qp::Role role, const Route& route, uint32_t blocks,
                                       SendQueue* owner) override;
  Result<std::unique_ptr<DcTarget>> createTarget(const Route& route, uint64_t key) override;

 private:
  uint64_t scatterCode() const;
  Result<bool> prepareToFetch(const Route& route, uint64_t key);
  void countQueue() const { ++path_.context().loop().counters().mlx5DevxQueues; }

  DirectPath& path_;
  ibv_pd* const domain_;
  DevxEvents events_;
  DevxOwned<mlx5dv_devx_uar> doorbell_;
  uint32_t doorbellHalfBytes_ = 0;
  SharedQueue shared_;
  bool fetches_ = false;
  /// The MTU and the partition with which the device fetches on DC, once they are set.
  std::optional<std::pair<uint8_t, uint16_t>> fetchesWith_;
};

Status DevxQueues::open(const ibv_tm_cap* tags) {
  fetches_ = tags != nullptr && TagAbilities(path_.context().device(), path_.isDc()).fetches;
  Status status = tags != nullptr
                      ? shared_.createXrq(path_, *tags, fetches_)
                      : shared_.createRmp(domain_, path_.context().receiveCapacity(), path_.plan());
  if (status) status = events_.open();
  if (!status) return status;
  events_.subscribeToSharedQueue(shared_.handle.get(), tags != nullptr);
  receiveLayout_ = shared_.layout;

  // A host that cannot combine writes has only uncached registers.
  doorbell_.reset(mlx5dv_devx_alloc_uar(domain_->context, MLX5DV_UAR_ALLOC_TYPE_BF));
  if (doorbell_) {
    doorbellHalfBytes_ = path_.plan().capabilities.blueFlameBytes;
  } else {
    doorbell_.reset(mlx5dv_devx_alloc_uar(domain_->context, MLX5DV_UAR_ALLOC_TYPE_NC));
  }
  if (!doorbell_) return systemError("allocating a doorbell through DEVX", errno);
  countQueue();
  return {};
}

// As cs_res: 1 for 32 bytes, and 2 for 64.
uint64_t DevxQueues::scatterCode() const {
  const Mlx5Scatter wanted = path_.options().mlx5Scatter;
  if (!path_.isDc()) return wanted == Mlx5Scatter::UpTo64 ? 2 : wanted == Mlx5Scatter::UpTo32 ? 1 : 0;
  // A payload would take the place of the sender's address, by which fragments are put together.
  return wanted == Mlx5Scatter::UpTo64 && !path_.plan().multiPacket.used() ? 2 : 0;
}

Result<std::unique_ptr<Qp>> DevxQueues::createQp(Qp::Role role, const Route& route, uint32_t blocks,
                                                 SendQueue* owner) {
  const bool fetcher = role == Qp::Role::Fetcher;
  blocks = fetcher ? 0 : std::bit_ceil(blocks);
  Object object;
  if (Status status = object.allocate(domain_->context, blocks * kBlockBytes); !status) return status.error();

  Command command(0x500, 0x880);
  const Fields context = command.fields().at(0xc0);
  context.set({0x8, 8}, role == Qp::Role::Initiator ? 5 : 0);  // st: DCI or RC
  context.set({0x13, 2}, 3);                                   // pm_state: migrated
  context.set({0x18, 4}, fetcher && fetches_ ? 1 : 0);         // offload_type: rendezvous
  context.set({0x28, 24}, numberOf(domain_));
  context.set({0x50}, fetcher ? 1 : 0);  // no_sq
  context.set({0x51, 4}, fetcher ? 0 : std::countr_zero(blocks));
  // ts_format: 0 is the free-running clock, which such a card may lack, and 1 is the card's default.
  context.set({0x58, 2}, path_.plan().capabilities.hasRealTimeClock ? 1 : 0);
  context.set({0x68, 24}, doorbell_->page_id);
  context.set({0x3e8, 24}, path_.sendCompletionsOf(role).number());
  context.set({0x4e8, 24}, path_.receiveCompletions().number());
  context.set({0x500, 64}, object.ringBytes);  // dbr_addr
  context.set({0x565, 3}, 1);                  // rq_type: shared
  context.set({0x568, 24}, shared_.number);
  context.set({0x638, 8}, role == Qp::Role::Connection || fetcher ? scatterCode() : 0);
  context.set({0x720, 32}, object.memory->umem_id);
  command.fields().set({0x840, 32}, object.memory->umem_id);
  if (Status status = object.create(domain_->context, command, "creating a queue pair through DEVX"); !status)
    return status.error();

  const SendLayout layout{object.number,       object.pages.data(), blocks, &object.records()[MLX5_SND_DBR],
                          doorbell_->reg_addr, doorbellHalfBytes_};
  auto made = std::make_unique<DevxQp>(path_, role, route, std::move(object), layout, events_);
  if (Status status = owner != nullptr ? made->reportTo(*owner) : Status(); !status) return status.error();
  countQueue();
  return std::unique_ptr<Qp>(std::move(made));
}

// The queue has one set of parameters for the device's own initiators, so only targets that agree with the
// first can fetch.
Result<bool> DevxQueues::prepareToFetch(const Route& route, uint64_t key) {
  const std::pair wanted(route.address.mtu, route.partitionIndex);
  if (!fetches_ || fetchesWith_) return fetchesWith_ == wanted;
  Command command(0x726, 0x180);
  const Fields fields = command.fields();
  fields.set(Command::kNumber, shared_.number);
  fields.set({0x83, 5}, ackTimeoutFor(path_.options()));
  fields.set({0x8d, 3}, route.address.mtu);
  fields.set({0x90, 16}, route.partitionIndex);
  for (const uint32_t serviceLevel : {0xac, 0xb4, 0xbc})
    fields.set({serviceLevel, 4}, path_.options().rdmaServiceLevel);
  fields.set({0xc0, 64}, key);
  if (const int error = shared_.modify(command)) return command.refusal("setting up rendezvous on DC", error);
  fetchesWith_ = wanted;
  return true;
}

Result<std::unique_ptr<DcTarget>> DevxQueues::createTarget(const Route& route, uint64_t key) {
  const auto path = route.pathTo(route.address, path_.options());
  if (!path) return path.error();
  const auto fetches = prepareToFetch(route, key);
  if (!fetches) return fetches.error();
  const bool atomics = path_.atomics().updates != 0;

  Command command(0x710, 0x400);
  const Fields context = command.fields().at(0x80);
  context.set({0x18, 4}, *fetches ? 1 : 0);  // offload_type: rendezvous
  context.set({0x48, 24}, path_.receiveCompletions().number());
  context.set({0x68, 4}, atomics ? kAtomicModeUpTo8Bytes : 0);
  context.set({0x6c, 3}, atomics ? 0b111 : 0b110);  // It takes reads, writes and atomics.
  context.set({0x88, 8}, scatterCode());
  context.set({0x93, 5}, kTargetNotReadyWait);
  context.set({0xa8, 24}, shared_.number);
  context.set({0xc8, 24}, numberOf(domain_));
  context.set({0xe0, 8}, route.trafficClass);
  context.set({0x100, 64}, key);
  context.set({0x145, 3}, route.address.mtu);
  context.set({0x148, 8}, route.port);
  context.set({0x150, 16}, route.partitionIndex);
  context.set({0x168, 8}, route.gidIndex);
  context.set({0x178, 8}, kHopLimit);
  if (route.address.fabric != Fabric::InfiniBand) context.set({0x1b5, 3}, path->sl);  // eth_prio
  // The replies to reads carry this, and verbs cannot set it.
  if (route.address.fabric == Fabric::RoceV2) context.set({0x1ba, 6}, route.trafficClass >> 2);  // dscp

  auto target = std::make_unique<DevxTarget>();
  if (Status status = target->object.create(domain_->context, command, "creating a DC target through DEVX");
      !status)
    return status.error();
  target->number = target->object.number;
  target->fetches = *fetches;
  countQueue();
  return std::unique_ptr<DcTarget>(std::move(target));
}

}  // namespace

Result<std::unique_ptr<QueueFactory>> openDevxQueues(DirectPath& path, const ibv_tm_cap* tags) {
  auto queues = std::make_unique<DevxQueues>(path);
  if (Status status = queues->open(tags); !status) return status.error();
  return std::unique_ptr<QueueFactory>(std::move(queues));
}

Status tryDevxCommand(const Device& device) {
  const Status status = Object().allocate(device.context.get(), 0);
  return status ? status : status.error().withContext("DEVX is not permitted");
}

Status tryDevxQueue(const Device& device) {
  const Owned<ibv_pd> domain(ibv_alloc_pd(device.context.get()));
  if (!domain) return systemError("ibv_alloc_pd", errno);
  return SharedQueue().createRmp(domain.get(), SlotPool::kSlabSlots, {});
}

}  // namespace errand::detail::mlx5
