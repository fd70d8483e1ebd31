#include <errand/transport/mlx5/completion_queue.h>

#include <errand/transport/base/text.h>
#include <errand/transport/rdma/rc_queue_pair.h>

#include <cerrno>

namespace errand::detail::mlx5 {
namespace {

constexpr std::pair<uint8_t, ibv_wc_status> kSyndromes[] = {
    {MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, IBV_WC_LOC_LEN_ERR},
    {MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR, IBV_WC_LOC_QP_OP_ERR},
    {MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, IBV_WC_LOC_PROT_ERR},
    {MLX5_CQE_SYNDROME_WR_FLUSH_ERR, IBV_WC_WR_FLUSH_ERR},
    {MLX5_CQE_SYNDROME_MW_BIND_ERR, IBV_WC_MW_BIND_ERR},
    {MLX5_CQE_SYNDROME_BAD_RESP_ERR, IBV_WC_BAD_RESP_ERR},
    {MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR},
    {MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR, IBV_WC_REM_INV_REQ_ERR},
    {MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR},
    {MLX5_CQE_SYNDROME_REMOTE_OP_ERR, IBV_WC_REM_OP_ERR},
    {MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR, IBV_WC_RETRY_EXC_ERR},
    {MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR, IBV_WC_RNR_RETRY_EXC_ERR},
    {MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR, IBV_WC_REM_ABORT_ERR},
};

ibv_wc_status statusFor(uint8_t syndrome) {
  for (const auto& [known, status] : kSyndromes) {
    if (known == syndrome) return status;
  }
  return IBV_WC_GENERAL_ERR;
}

std::string_view operationFor(uint8_t opcode) {
  switch (opcode) {
    case MLX5_OPCODE_SEND:
    case MLX5_OPCODE_SEND_IMM:
      return "send";
    case MLX5_OPCODE_RDMA_READ:
      return "read";
    case MLX5_OPCODE_RDMA_WRITE:
      return "write";
    case MLX5_OPCODE_ATOMIC_CS:
    case MLX5_OPCODE_ATOMIC_FA:
    case MLX5_OPCODE_ATOMIC_MASKED_CS:
    case MLX5_OPCODE_ATOMIC_MASKED_FA:
      return "atomic";
    case MLX5_OPCODE_UMR:
      return "key change";
    default:
      return "work";
  }
}

uint8_t byteOf(const mlx5_cqe64& entry, size_t offset) {
  return reinterpret_cast<const uint8_t*>(&entry)[offset];
}

std::string hex(uint32_t value, size_t digits) { return "0x" + formatHex(value, digits); }

}  // namespace

bool Cqe::flushed() const {
  return byteOf(entry_, offsetof(mlx5_err_cqe, syndrome)) == MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
}

Error Cqe::error() const {
  const uint8_t syndrome = byteOf(entry_, offsetof(mlx5_err_cqe, syndrome));
  const std::string_view operation =
      kind() == MLX5_CQE_RESP_ERR ? "receive" : operationFor(be32toh(entry_.sop_drop_qpn) >> 24);
  return {ErrorCode::Disconnected,
          concat(completionError(statusFor(syndrome)).message(), " (", operation, " at WQE ", wqeIndex(),
                 " of queue pair ", hex(qpNumber(), 6), ", syndrome ", hex(syndrome, 2), ", vendor syndrome ",
                 hex(byteOf(entry_, offsetof(mlx5_err_cqe, vendor_err_synd)), 2), ")")};
}

Status CompletionQueue::open(ibv_context* context, ibv_comp_channel* channel, uint32_t entries,
                             uint32_t entryBytes, int vector) {
  ibv_cq_init_attr_ex attributes{};
  attributes.cqe = entries;
  attributes.channel = channel;
  attributes.comp_vector = vector;
  mlx5dv_cq_init_attr direct{};
  direct.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE;
  direct.cqe_size = entryBytes;
  ibv_cq_ex* created = mlx5dv_create_cq(context, &attributes, &direct);
  if (created == nullptr) return pinningError("creating a completion queue", errno);
  queue_.reset(ibv_cq_ex_to_cq(created));

  mlx5dv_cq layout{};
  mlx5dv_obj object{};
  object.cq = {queue_.get(), &layout};
  if (const int error = mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ)) return systemError("mlx5dv_init_obj", error);
  entries_ = layout.cqe_cnt;
  entryBytes_ = layout.cqe_size;
  first_ = static_cast<std::byte*>(layout.buf) + entryBytes_ - sizeof(mlx5_cqe64);
  records_ = layout.dbrec;
  armRegister_ = static_cast<std::byte*>(layout.cq_uar) + MLX5_CQ_DOORBELL;
  number_ = layout.cqn;
  next_ = be32toh(records_[kConsumerRecord]);
  return {};
}

void CompletionQueue::arm(bool solicitedOnly) {
  const uint32_t sequence = queue_->comp_events_completed & 3;
  const uint32_t command =
      sequence << 28 | (solicitedOnly ? MLX5_CQ_DB_REQ_NOT_SOL : MLX5_CQ_DB_REQ_NOT) | (next_ & k24Bits);
  // Then it is still armed, or its event is waiting to be read.
  if (std::exchange(armCommand_, command) == command) return;
  storeOnce(&records_[kArmRecord], htobe32(command));
  flushStores();
  storeOnce(armRegister_, htobe64(uint64_t{command} << 32 | number_));
  flushStores();
}

void CompletionQueue::disown(uint32_t qpNumber) {
  for (uint32_t index = next_; mlx5_cqe64* entry = readyAt(index); ++index) {
    orderLoadsFromDevice();
    if (Cqe(*entry).qpNumber() == qpNumber) entry->sop_drop_qpn = 0;
  }
  orderStoresForDevice();
}

}  // namespace errand::detail::mlx5
