#include <errand/transport/mlx5/umr.h>

namespace errand::detail::mlx5 {
namespace {

constexpr uint32_t kAnyQueuePair = 0xffffff00;
constexpr size_t kContextOffset = sizeof(mlx5_wqe_ctrl_seg) + sizeof(mlx5_wqe_umr_ctrl_seg);
constexpr size_t kListOffset = kContextOffset + sizeof(mlx5_wqe_mkey_context_seg);

/// Completes a WQE that has `listBytes` after the key's context.
void finish(WqeCopy& wqe, uint32_t key, mlx5_wqe_umr_ctrl_seg control, mlx5_wqe_mkey_context_seg& context,
            size_t listBytes) {
  control.flags |= MLX5_WQE_UMR_CTRL_FLAG_TRNSLATION_OFFSET;
  control.mkey_mask |= htobe64(MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE | MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY);
  context.qpn_mkey = htobe32(kAnyQueuePair | (key & 0xff));
  // The fence keeps two changes of one key in order.
  WqeWriter::setFlags(wqe.bytes, MLX5_WQE_CTRL_CQ_UPDATE | MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE);
  ByteWriter out(wqe.bytes + offsetof(mlx5_wqe_ctrl_seg, imm));
  out.write(htobe32(key));
  out.write(control);
  std::memcpy(out.at(), &context, sizeof context);
  WqeWriter::place(wqe.bytes, 0, 0, MLX5_OPCODE_UMR, (kListOffset + listBytes) / kUnitBytes);
}

}  // namespace

WqeCopy bindingWqe(const RegionKey& key, std::span<const Pinned> pieces, const Slot* table) {
  WqeCopy wqe{};
  const uint32_t entries = roundUp(pieces.size(), kInlineEntries);
  const uint32_t listBytes = entries * sizeof(mlx5_wqe_umr_klm_seg);
  ByteWriter list(table != nullptr ? table->data : wqe.bytes + kListOffset);
  for (const auto& [bytes, region] : pieces) {
    list.write(mlx5_wqe_umr_klm_seg{htobe32(bytes.size()), htobe32(region->localKey()),
                                    htobe64(reinterpret_cast<uintptr_t>(bytes.data()))});
  }
  for (size_t padding = pieces.size(); padding < entries; ++padding) list.write(mlx5_wqe_umr_klm_seg{});
  if (table != nullptr) {
    ByteWriter(wqe.bytes + kListOffset)
        .write(mlx5_wqe_data_seg{htobe32(listBytes), htobe32(table->localKey),
                                 htobe64(reinterpret_cast<uintptr_t>(table->data))});
  }

  mlx5_wqe_umr_ctrl_seg control{};
  control.flags = table != nullptr ? 0 : MLX5_WQE_UMR_CTRL_FLAG_INLINE;
  control.klm_octowords = htobe16(entries);
  control.mkey_mask = htobe64(
      MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN | MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR |
      MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE | MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ |
      MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE | MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC);
  mlx5_wqe_mkey_context_seg context{};
  context.access_flags =
      ((key.rights & kMayRead) != 0 ? MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ : 0) |
      ((key.rights & kMayWrite) != 0 ? MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE : 0) |
      ((key.rights & kMayUpdateAtomically) != 0 ? MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC : 0);
  context.start_addr = htobe64(key.address);
  context.len = htobe64(key.sizeBytes);
  finish(wqe, key.remoteKey, control, context, table != nullptr ? sizeof(mlx5_wqe_data_seg) : listBytes);
  return wqe;
}

WqeCopy invalidatingWqe(uint32_t key) {
  WqeCopy wqe{};
  mlx5_wqe_umr_ctrl_seg control{};
  control.flags = MLX5_WQE_UMR_CTRL_FLAG_INLINE;
  mlx5_wqe_mkey_context_seg context{};
  context.free = MLX5_WQE_MKEY_CONTEXT_FREE;
  finish(wqe, key, control, context, 0);
  return wqe;
}

}  // namespace errand::detail::mlx5
