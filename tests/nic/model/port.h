#pragma once

#include <infiniband/mlx5dv.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base.h"

namespace nic {

/// The addresses of one card's only port. Every process of an instance sits behind each.
class Port {
 public:
  /// Reads the link layer and the GID table from the instance's sysfs tree. `all` is to hold every port.
  Port(const std::string& directory, uint8_t card, const std::vector<Port>& all);
  static bool exists(const std::string& directory, uint8_t card);

  uint8_t card() const { return card_; }
  uint16_t lid() const { return 1 + card_; }
  uint64_t guid() const { return 0x020000fffe000001 + card_; }
  std::array<uint8_t, 6> mac() const { return {2, 0, 0, 0, 0, static_cast<uint8_t>(1 + card_)}; }
  bool roce() const { return roce_; }
  size_t gidCount() const { return gids_.size(); }
  Bytes gid(size_t index) const { return gids_.at(index); }
  bool isRoceV2(size_t gidIndex) const { return roce_ && gidIndex % 2 == 1; }

  /// The partition table as sysfs has it now.
  std::vector<uint16_t> readPartitions() const;

  /// Refuses an address whose local half is wrong.
  void checkSource(uint8_t port, bool global, uint8_t gidIndex) const;

  /// Refuses, on RoCE, a destination for which the kernel would find no MAC address. Otherwise gives that.
  std::array<uint8_t, 6> resolve(uint8_t gidIndex, const uint8_t* gid) const;

  /// The card at which packets with this address arrive, if any.
  std::optional<uint8_t> route(const ib_uverbs_qp_dest& address) const;
  std::optional<uint8_t> route(const mlx5_wqe_av& address, bool extended) const;

 private:
  using Gid = std::array<uint8_t, 16>;

  bool hasIndex(size_t index) const { return index < gids_.size() && gids_[index] != Gid{}; }
  bool hasGid(const uint8_t* gid) const;
  template <typename Matches>
  std::optional<uint8_t> findPeer(Matches matches) const;

  const std::vector<Port>* all_;
  std::string path_;
  uint8_t card_;
  bool roce_;
  std::vector<Gid> gids_;
};

}  // namespace nic
