#include <errand/transport/mlx5/verbs_queues.h>

#include <errand/transport/mlx5/direct_path.h>
#include <errand/transport/mlx5/state_commands.h>
#include <errand/transport/rdma/rc_queue_pair.h>

#include <bit>
#include <cerrno>

namespace errand::detail::mlx5 {
namespace {

class VerbsQp final : public Qp {
 public:
  VerbsQp(Owned<ibv_qp> pair, const SendLayout& layout) : pair_(std::move(pair)) { layout_ = layout; }

  /// The kernel does not see what the firmware is told, so every change must then go that way.
  void changeThroughFirmware(DirectPath& path, Role role, const Route& route) {
    states_.emplace(path, role, route, layout_);
  }

  Status modify(const ibv_qp_attr& attributes, int mask, std::string_view action) override {
    if (!states_) return modifyQp(pair_.get(), attributes, mask, action);
    return states_->apply(attributes, action, [&](Command& command) {
      return mlx5dv_devx_qp_modify(pair_.get(), command.in.data(), command.sizeBytes, command.out.data(),
                                   command.out.size());
    });
  }

 private:
  const Owned<ibv_qp> pair_;
  std::optional<StateCommands> states_;
};

struct VerbsTarget final : DcTarget {
  Owned<ibv_qp> pair;
};

class VerbsQueues final : public QueueFactory {
 public:
  VerbsQueues(DirectPath& path, Owned<ibv_srq> shared, const ReceiveLayout& layout)
      : path_(path), domain_(path.context().memory().get()), shared_(std::move(shared)) {
    receiveLayout_ = layout;
  }

  Result<std::unique_ptr<Qp>> createQp(Qp::Role role, const Route& route, uint32_t blocks,
                                       SendQueue* owner) override;
  Result<std::unique_ptr<DcTarget>> createTarget(const Route& route, uint64_t key) override;

 private:
  Owned<ibv_qp> createReceiver(ibv_qp_type type, ibv_cq* sends, ibv_qp_cap capacity,
                               mlx5dv_qp_init_attr direct = {}) const;

  DirectPath& path_;
  ibv_pd* const domain_;
  const Owned<ibv_srq> shared_;
};

Owned<ibv_qp> VerbsQueues::createReceiver(ibv_qp_type type, ibv_cq* sends, ibv_qp_cap capacity,
                                          mlx5dv_qp_init_attr direct) const {
  ibv_qp_init_attr_ex wanted{};
  wanted.send_cq = sends;
  wanted.recv_cq = path_.receiveCompletions().get();
  wanted.srq = shared_.get();
  wanted.cap = capacity;
  wanted.qp_type = type;
  wanted.comp_mask = IBV_QP_INIT_ATTR_PD;
  wanted.pd = domain_;
  if (path_.options().mlx5Scatter == Mlx5Scatter::Off) {
    direct.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
    direct.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
  }
  return Owned<ibv_qp>(mlx5dv_create_qp(domain_->context, &wanted, &direct));
}

Result<std::unique_ptr<Qp>> VerbsQueues::createQp(Qp::Role role, const Route& route, uint32_t blocks,
                                                  SendQueue* owner) {
  ibv_cq* sends = path_.sendCompletionsOf(role).get();
  const bool initiator = role == Qp::Role::Initiator;
  const bool hasRing = role != Qp::Role::Fetcher;
  Owned<ibv_qp> pair = initiator
                           ? createInitiator(domain_, sends, blocks)
                           : createReceiver(IBV_QPT_RC, sends, hasRing ? capacityFor(blocks) : ibv_qp_cap{});
  if (!pair)
    return pinningError(initiator ? "creating a queue pair as a DC initiator" : "creating a queue pair",
                        errno);
  // The device context passes its events on.
  pair->qp_context = owner;
  const auto layout = hasRing ? layoutOf(pair.get()) : SendLayout{pair->qp_num};
  if (!layout) return layout.error();
  auto made = std::make_unique<VerbsQp>(std::move(pair), *layout);
  if (path_.plan().tunes(role)) made->changeThroughFirmware(path_, role, route);
  return std::unique_ptr<Qp>(std::move(made));
}

Result<std::unique_ptr<DcTarget>> VerbsQueues::createTarget(const Route& route, uint64_t key) {
  constexpr std::string_view kAction = "setting up a DC target";
  const auto path = route.pathTo(route.address, path_.options());
  if (!path) return path.error();
  mlx5dv_qp_init_attr direct{};
  direct.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC;
  direct.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCT;
  direct.dc_init_attr.dct_access_key = key;
  auto target = std::make_unique<VerbsTarget>();
  target->pair = createReceiver(IBV_QPT_DRIVER, path_.receiveCompletions().get(), {}, direct);
  if (!target->pair) return systemError("creating a queue pair as a DC target", errno);

  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  attributes.port_num = route.port;
  attributes.pkey_index = route.partitionIndex;
  attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                               (path_.atomics().updates != 0 ? IBV_ACCESS_REMOTE_ATOMIC : 0);
  Status status = modifyQp(target->pair.get(), attributes,
                           IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, kAction);
  attributes.qp_state = IBV_QPS_RTR;
  attributes.path_mtu = static_cast<ibv_mtu>(route.address.mtu);
  attributes.ah_attr = *path;
  attributes.min_rnr_timer = kTargetNotReadyWait;
  if (status)
    status =
        modifyQp(target->pair.get(), attributes, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER, kAction);
  if (!status) return status.error();
  target->number = target->pair->qp_num;
  return std::unique_ptr<DcTarget>(std::move(target));
}

}  // namespace

Result<std::unique_ptr<QueueFactory>> openVerbsQueues(DirectPath& path, const ibv_tm_cap* tags) {
  const uint32_t capacity = path.context().receiveCapacity();
  auto shared =
      createSharedQueue(path.context().memory().get(), capacity, tags, path.receiveCompletions().get());
  if (!shared) return shared.error();
  const auto layout = layoutOf(shared->get());
  if (!layout) return layout.error();
  if (layout->entryCount <= capacity)
    return Error(ErrorCode::Unimplemented, "its shared receive queue is too small");
  return std::unique_ptr<QueueFactory>(std::make_unique<VerbsQueues>(path, *std::move(shared), *layout));
}

ibv_qp_cap capacityFor(uint32_t blocks) {
  // libmlx5 sizes a ring for the largest WQE that it might write itself, which with one segment is four
  // blocks.
  ibv_qp_cap capacity{};
  capacity.max_send_wr = (blocks + kMaxWqeBlocks - 1) / kMaxWqeBlocks;
  capacity.max_send_sge = 1;
  return capacity;
}

Owned<ibv_qp> createInitiator(ibv_pd* domain, ibv_cq* completions, uint32_t blocks) {
  ibv_qp_init_attr_ex attributes{};
  attributes.send_cq = attributes.recv_cq = completions;
  attributes.cap = capacityFor(blocks);
  attributes.qp_type = IBV_QPT_DRIVER;
  attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
  attributes.pd = domain;
  mlx5dv_qp_init_attr direct{};
  direct.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC | MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
  direct.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
  direct.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI;
  return Owned<ibv_qp>(mlx5dv_create_qp(domain->context, &attributes, &direct));
}

Result<Owned<ibv_srq>> createSharedQueue(ibv_pd* domain, uint32_t capacity, const ibv_tm_cap* tags,
                                         ibv_cq* completions) {
  ibv_srq_init_attr_ex attributes{};
  attributes.attr = {capacity, 1, 0};
  attributes.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD;
  attributes.pd = domain;
  if (tags != nullptr) {
    attributes.comp_mask |= IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM;
    attributes.srq_type = IBV_SRQT_TM;
    attributes.cq = completions;
    attributes.tm_cap = *tags;
  }
  Owned<ibv_srq> queue(ibv_create_srq_ex(domain->context, &attributes));
  if (!queue) return pinningError("creating a shared receive queue", errno);
  return queue;
}

Result<SendLayout> layoutOf(ibv_qp* pair) {
  mlx5dv_qp found{};
  mlx5dv_obj object{};
  object.qp = {pair, &found};
  if (const int error = mlx5dv_init_obj(&object, MLX5DV_OBJ_QP)) return systemError("mlx5dv_init_obj", error);
  const uint32_t blocks = found.sq.wqe_cnt;
  if (found.sq.stride != kBlockBytes || !std::has_single_bit(blocks) || blocks < kMaxWqeBlocks ||
      blocks > 1U << 15)
    return Error(ErrorCode::Unimplemented, "its send queues have an unknown layout");
  return SendLayout{pair->qp_num, static_cast<std::byte*>(found.sq.buf),
                    blocks,       &found.dbrec[MLX5_SND_DBR],
                    found.bf.reg, found.bf.size};
}

Result<ReceiveLayout> layoutOf(ibv_srq* queue) {
  mlx5dv_srq found{};
  mlx5dv_obj object{};
  object.srq = {queue, &found};
  if (const int error = mlx5dv_init_obj(&object, MLX5DV_OBJ_SRQ))
    return systemError("mlx5dv_init_obj", error);
  if (found.stride != ReceiveQueue::entryBytesFor(1) || found.head != 0 || found.tail > UINT16_MAX ||
      !std::has_single_bit(found.tail + 1)) {
    return Error(ErrorCode::Unimplemented, "its shared receive queue has an unknown layout");
  }
  return ReceiveLayout{static_cast<std::byte*>(found.buf), found.tail + 1, found.stride, found.dbrec};
}

Result<mlx5_wqe_av> addressVectorFor(ibv_pd* domain, ibv_ah_attr path, uint32_t target, uint64_t key) {
  // Only for an address handle does the kernel look up a RoCE peer's MAC address.
  const std::unique_ptr<ibv_ah, decltype(&ibv_destroy_ah)> handle(ibv_create_ah(domain, &path),
                                                                  ibv_destroy_ah);
  if (!handle) return systemError("ibv_create_ah", errno);
  mlx5dv_ah layout{};
  mlx5dv_obj object{};
  object.ah = {handle.get(), &layout};
  if (const int error = mlx5dv_init_obj(&object, MLX5DV_OBJ_AH)) return systemError("mlx5dv_init_obj", error);
  mlx5_wqe_av vector = *layout.av;
  vector.key.dc_key = htobe64(key);
  vector.dqp_dct = htobe32(target | (path.is_global != 0 ? uint32_t{MLX5_EXTENDED_UD_AV} : 0));
  return vector;
}

}  // namespace errand::detail::mlx5
