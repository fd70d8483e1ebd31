#pragma once

#include <infiniband/mlx5dv.h>

#include <array>
#include <string>
#include <vector>

namespace nic {

/// The addresses of the device's only port. Every process of an instance sits behind it.
class Port {
 public:
  static constexpr uint16_t kLid = 1;
  static constexpr std::array<uint8_t, 6> kMac = {2, 0, 0, 0, 0, 1};
  static constexpr uint64_t kGuid = 0x020000fffe000001;

  /// Reads the link layer and the GID table from the instance's sysfs tree.
  explicit Port(const std::string& directory);

  bool roce() const { return roce_; }
  size_t gidCount() const { return gids_.size(); }

  /// Refuses an address whose local half is wrong.
  void checkSource(uint8_t port, bool global, uint8_t gidIndex) const;

  /// Refuses, on RoCE, a destination for which the kernel would find no MAC address.
  void resolve(uint8_t gidIndex, const uint8_t* gid) const;

  /// Whether packets with this address arrive.
  bool reaches(const ib_uverbs_qp_dest& address) const;
  bool reaches(const mlx5_wqe_av& address, bool extended) const;

 private:
  using Gid = std::array<uint8_t, 16>;

  bool hasIndex(size_t index) const { return index < gids_.size() && gids_[index] != Gid{}; }
  bool hasGid(const uint8_t* gid) const;

  bool roce_;
  std::vector<Gid> gids_;
};

}  // namespace nic
