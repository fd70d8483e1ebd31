#include "send_wqe.h"

#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <optional>

#include "port.h"

namespace nic {
namespace {

constexpr size_t kBlockBytes = MLX5_SEND_WQE_BB;
constexpr size_t kUnitBytes = 16;
constexpr const char* kTooShort = "it is too short for its segments";

std::optional<Operation> operationOf(uint8_t opcode) {
  switch (opcode) {
    case MLX5_OPCODE_NOP:
      return Operation::kNop;
    case MLX5_OPCODE_TAG_MATCHING:
      return Operation::kList;
    case MLX5_OPCODE_UMR:
      return Operation::kKey;
    case MLX5_OPCODE_SEND:
    case MLX5_OPCODE_SEND_IMM:
      return Operation::kSend;
    case MLX5_OPCODE_RDMA_WRITE:
    case MLX5_OPCODE_RDMA_WRITE_IMM:
      return Operation::kWrite;
    case MLX5_OPCODE_RDMA_READ:
      return Operation::kRead;
    case MLX5_OPCODE_ATOMIC_CS:
    case MLX5_OPCODE_ATOMIC_FA:
    case MLX5_OPCODE_ATOMIC_MASKED_CS:
    case MLX5_OPCODE_ATOMIC_MASKED_FA:
      return Operation::kAtomic;
    default:
      return std::nullopt;
  }
}

const uint8_t* blockAt(const SendRing& ring, size_t index) {
  return ring.blocks + (index & (ring.blockCount - 1)) * kBlockBytes;
}

bool consume(Bytes& rest, void* to, size_t size) {
  if (rest.size() < size) return false;
  std::memcpy(to, rest.data(), size);
  rest = rest.subspan(size);
  return true;
}

}  // namespace

std::vector<uint8_t> SendRing::copyWqe(uint16_t index) const {
  size_t size = declaredBytes({blockAt(*this, index), kBlockBytes});
  size_t count = std::max<size_t>(1, (size + kBlockBytes - 1) / kBlockBytes);
  std::vector<uint8_t> wqe(count * kBlockBytes);
  for (size_t i = 0; i < count; ++i)
    std::memcpy(&wqe[i * kBlockBytes], blockAt(*this, index + i), kBlockBytes);
  return wqe;
}

bool SendRing::holds(uint16_t index, Bytes wqe) const {
  for (size_t i = 0; i < wqe.size() / kBlockBytes; ++i) {
    if (std::memcmp(&wqe[i * kBlockBytes], blockAt(*this, index + i), kBlockBytes) != 0) return false;
  }
  return true;
}

SendWqe::SendWqe(std::vector<uint8_t> wqe, const Port* dcPort) : bytes(std::move(wqe)) {
  auto control = load<mlx5_wqe_ctrl_seg>(bytes.data());
  opcode = be32toh(control.opmod_idx_opcode);
  index = be32toh(control.opmod_idx_opcode) >> 8;
  qpNumber = be32toh(control.qpn_ds) >> 8;
  signalled = (control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) != 0;
  solicited = (control.fm_ce_se & MLX5_WQE_CTRL_SOLICITED) != 0;
  fenced = (control.fm_ce_se & MLX5_WQE_CTRL_FENCE) != 0;
  hasImmediate = opcode == MLX5_OPCODE_SEND_IMM || opcode == MLX5_OPCODE_RDMA_WRITE_IMM;
  immediate = hasImmediate ? control.imm : 0;
  malformed = decodeBody(dcPort);
}

const char* SendWqe::decodeBody(const Port* dcPort) {
  std::optional<Operation> known = operationOf(opcode);
  uint8_t modifier = bytes[0];
  if (!known || (modifier != 0 && known != Operation::kAtomic))
    return "its opcode or modifier is not modelled";
  operation = *known;
  size_t size = declaredBytes(bytes);
  if (size == 0 || size > bytes.size()) return kTooShort;
  if (operation == Operation::kNop) return nullptr;
  Bytes rest = Bytes(bytes).subspan(sizeof(mlx5_wqe_ctrl_seg), size - sizeof(mlx5_wqe_ctrl_seg));
  if (operation == Operation::kList) return list.decode(rest);
  if (operation == Operation::kKey) {
    if (dcPort != nullptr) return "a DC initiator changes no keys";
    return keyChange.decode(be32toh(load<mlx5_wqe_ctrl_seg>(bytes.data()).imm), rest);
  }

  if (dcPort != nullptr) {
    mlx5_wqe_av address{};
    if (!consume(rest, &address, kUnitBytes)) return kTooShort;
    bool extended = (be32toh(address.dqp_dct) & MLX5_EXTENDED_UD_AV) != 0;
    auto* extension = reinterpret_cast<uint8_t*>(&address) + kUnitBytes;
    if (extended && !consume(rest, extension, sizeof(address) - kUnitBytes)) return kTooShort;
    destination = {be32toh(address.dqp_dct) & kMask24, be64toh(address.key.dc_key),
                   dcPort->route(address, extended),
                   dcPort->roce() || (be32toh(address.grh_gid_fl) & (1 << 30)) != 0,
                   static_cast<uint8_t>(be32toh(address.grh_gid_fl) >> 20)};
  }
  if (operation != Operation::kSend) {
    mlx5_wqe_raddr_seg remote{};
    if (!consume(rest, &remote, sizeof(remote))) return kTooShort;
    remoteAddress = be64toh(remote.raddr);
    remoteKey = be32toh(remote.rkey);
  }
  if (operation == Operation::kAtomic) {
    if (const char* why = atomic.decode(opcode, modifier, rest)) return why;
  }
  return decodeData(rest);
}

const char* SendWqe::decodeData(Bytes rest) {
  while (!rest.empty()) {
    uint32_t count = be32toh(load<uint32_t>(rest.data()));
    size_t size = kUnitBytes;
    if ((count & MLX5_INLINE_SEG) != 0) {
      if (fetches(operation)) return "a read or an atomic cannot have inline data";
      count &= ~MLX5_INLINE_SEG;
      size = (sizeof(count) + count + kUnitBytes - 1) / kUnitBytes * kUnitBytes;
      if (size > rest.size()) return kTooShort;
      segments.push_back({.length = count, .inlineData = rest.data() + sizeof(count)});
    } else {
      segments.push_back(decodeSegment(rest.data()));
    }
    rest = rest.subspan(size);
  }
  length = totalLength(segments);
  return nullptr;
}

}  // namespace nic
