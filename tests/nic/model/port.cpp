#include "port.h"

#include <arpa/inet.h>
#include <fcntl.h>

#include <algorithm>

#include "base.h"
#include "report.h"

namespace nic {
namespace {

std::string readLine(const std::string& path) {
  Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && errno == ENOENT) return {};
  char text[64];
  ssize_t size = file ? ::read(file.get(), text, sizeof(text)) : -1;
  require(size > 0, errno, "cannot read the instance's sysfs tree");
  return {text, static_cast<size_t>(size - 1)};
}

bool isIpv4(const uint8_t* gid) {
  auto address = load<in6_addr>(gid);
  return IN6_IS_ADDR_V4MAPPED(&address);
}

std::string pathOf(const std::string& directory, uint8_t card) {
  return directory + "/sys/class/infiniband/mlx5_" + std::to_string(card) + "/ports/1/";
}

}  // namespace

bool Port::exists(const std::string& directory, uint8_t card) {
  return !readLine(pathOf(directory, card) + "link_layer").empty();
}

Port::Port(const std::string& directory, uint8_t card, const std::vector<Port>& all)
    : all_(&all), path_(pathOf(directory, card)), card_(card) {
  roce_ = readLine(path_ + "link_layer") == "Ethernet";
  Gid gid;
  while (inet_pton(AF_INET6, readLine(path_ + "gids/" + std::to_string(gids_.size())).c_str(), &gid) == 1) {
    gids_.push_back(gid);
  }
  require(!gids_.empty(), ENODEV, "the instance has ended");
}

std::vector<uint16_t> Port::readPartitions() const {
  std::vector<uint16_t> keys;
  for (std::string text; !(text = readLine(path_ + "pkeys/" + std::to_string(keys.size()))).empty();)
    keys.push_back(std::strtoul(text.c_str(), nullptr, 16));
  return keys;
}

bool Port::hasGid(const uint8_t* gid) const {
  auto wanted = load<Gid>(gid);
  return wanted != Gid{} && std::ranges::find(gids_, wanted) != gids_.end();
}

template <typename Matches>
std::optional<uint8_t> Port::findPeer(Matches matches) const {
  for (const Port& peer : *all_) {
    if (peer.roce_ == roce_ && matches(peer)) return peer.card_;
  }
  return std::nullopt;
}

void Port::checkSource(uint8_t port, bool global, uint8_t gidIndex) const {
  require(port == 1, EINVAL, "the address names a port other than 1");
  require(global || !roce_, EINVAL, "RoCE needs a global address");
  require(!global || hasIndex(gidIndex), EINVAL, "no GID at the source index");
}

std::array<uint8_t, 6> Port::resolve(uint8_t gidIndex, const uint8_t* gid) const {
  if (!roce_) return mac();
  require(isIpv4(gids_[gidIndex].data()) == isIpv4(gid), EINVAL, "the GIDs are of different families");
  std::optional<uint8_t> card = findPeer([&](const Port& peer) { return peer.hasGid(gid); });
  require(card.has_value(), ETIMEDOUT, "nobody has the destination GID");
  return (*all_)[*card].mac();
}

std::optional<uint8_t> Port::route(const ib_uverbs_qp_dest& address) const {
  return findPeer([&](const Port& peer) {
    return (roce_ || address.dlid == peer.lid()) && (address.is_global == 0 || peer.hasGid(address.dgid));
  });
}

std::optional<uint8_t> Port::route(const mlx5_wqe_av& address, bool extended) const {
  uint32_t route = extended ? be32toh(address.grh_gid_fl) : 0;
  return findPeer([&](const Port& peer) {
    bool gidsMatch = extended && hasIndex((route >> 20) & 0xff) && peer.hasGid(address.rgid);
    if (roce_) return gidsMatch && std::ranges::equal(address.rmac, peer.mac());
    bool global = (route & (1 << 30)) != 0;
    return be16toh(address.rlid) == peer.lid() && (!global || gidsMatch);
  });
}

}  // namespace nic
