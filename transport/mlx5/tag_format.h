#pragma once

#include <errand/transport/base/types.h>

#include <endian.h>
#include <infiniband/tm_types.h>

#include <cstring>
#include <optional>

namespace errand::detail::mlx5 {

/// What a link puts in its tag headers. Read as one big-endian word, the eight bytes before the tag are the
/// opcode, a token and a context. Only DC has a token, since there the header is all that tells who sent a
/// matched message.
struct TagFormat {
  static constexpr int kTokenBits = 38;
  static constexpr int kDcContextBits = 56 - kTokenBits;

  /// The third header of a rendezvous request on DC: where the peer's device finds this side. Big-endian.
  struct ReturnAddress {
    uint32_t target;
    uint32_t zero;
    uint64_t key;
  };

  static constexpr size_t requestBytes(bool onDc) {
    return sizeof(ibv_tmh) + sizeof(ibv_rvh) + (onDc ? sizeof(ReturnAddress) : 0);
  }
  size_t requestBytes() const { return requestBytes(returnAddress.has_value()); }

  uint32_t contextMask() const { return (uint64_t{1} << contextBits) - 1; }
  /// Only the low bits of `context` are kept.
  ibv_tmh header(ibv_tmh_op opcode, uint64_t context, uint64_t tag) const {
    const uint64_t words[] = {
        htobe64(uint64_t{opcode} << 56 | token << contextBits | (context & contextMask())), htobe64(tag)};
    ibv_tmh made{};
    std::memcpy(&made, words, sizeof made);
    return made;
  }
  uint32_t contextOf(const ibv_tmh& header) const { return be32toh(header.app_ctx) & contextMask(); }
  /// From the first word of a header on DC, as it is in memory.
  static uint64_t tokenIn(uint64_t word) { return be64toh(word) << 8 >> (8 + kDcContextBits); }

  /// The one that the peer gave to this link.
  uint64_t token = 0;
  int contextBits = 32;
  std::optional<ReturnAddress> returnAddress{};
};

}  // namespace errand::detail::mlx5
