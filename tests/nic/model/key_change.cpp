#include "key_change.h"

#include <infiniband/mlx5dv.h>

namespace nic {
namespace {

constexpr uint64_t kTableAlignment = 2048;

struct Right {
  uint64_t mask;
  uint8_t flag;
  uint32_t access;
};
constexpr Right kRights[] = {{MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE,
                              MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_WRITE, IBV_ACCESS_LOCAL_WRITE},
                             {MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ,
                              MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ, IBV_ACCESS_REMOTE_READ},
                             {MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE,
                              MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE},
                             {MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC,
                              MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC, IBV_ACCESS_REMOTE_ATOMIC}};

}  // namespace

const char* KeyChange::decode(uint32_t target, Bytes rest) {
  constexpr size_t kContextBytes = 64;
  if (rest.size() < sizeof(mlx5_wqe_umr_ctrl_seg) + kContextBytes)
    return "it is too short for a key's context";
  auto control = load<mlx5_wqe_umr_ctrl_seg>(rest.data());
  auto context = load<mlx5_wqe_mkey_context_seg>(&rest[sizeof(control)]);
  rest = rest.subspan(sizeof(control) + kContextBytes);

  key = target;
  checksFree = (control.flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE) != 0;
  checksQp = (control.flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN) != 0;
  uint64_t mask = be64toh(control.mkey_mask);
  auto take = [&](uint64_t bit) { return (std::exchange(mask, mask & ~bit) & bit) != 0; };
  if (take(MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE)) free = (context.free & MLX5_WQE_MKEY_CONTEXT_FREE) != 0;
  if (take(MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY)) variant = be32toh(context.qpn_mkey) & 0xff;
  if (take(MLX5_WQE_UMR_CTRL_MKEY_MASK_QPN)) qp = be32toh(context.qpn_mkey) >> 8;
  if (take(MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR)) start = be64toh(context.start_addr);
  if (take(MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN)) length = be64toh(context.len);
  for (const Right& right : kRights) {
    if (take(right.mask)) accessMask |= right.access;
    if ((context.access_flags & right.flag) != 0) access |= right.access;
  }
  if (mask != 0 || control.translation_offset != 0) return "signatures and partial updates are not modelled";

  entries = be16toh(control.klm_octowords);
  size_t tableBytes = entries * sizeof(mlx5_wqe_umr_klm_seg);
  if (tableBytes % MLX5_SEND_WQE_BB != 0) return "its entries do not fill whole blocks";
  if ((control.flags & MLX5_WQE_UMR_CTRL_FLAG_INLINE) != 0) {
    inlineTable.assign(rest.begin(), rest.end());
    return rest.size() == tableBytes ? nullptr : "its size does not match its number of entries";
  }
  if (entries == 0) return nullptr;
  if (rest.size() != sizeof(mlx5_wqe_data_seg)) return "it has no pointer to its entries";
  table = decodeSegment(rest.data());
  return table.address % kTableAlignment == 0 && table.length == tableBytes
             ? nullptr
             : "its list of entries is misaligned, or of another length";
}

}  // namespace nic
