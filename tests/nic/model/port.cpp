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

}  // namespace

Port::Port(const std::string& directory) {
  std::string path = directory + "/sys/class/infiniband/mlx5_0/ports/1/";
  roce_ = readLine(path + "link_layer") == "Ethernet";
  Gid gid;
  while (inet_pton(AF_INET6, readLine(path + "gids/" + std::to_string(gids_.size())).c_str(), &gid) == 1) {
    gids_.push_back(gid);
  }
  require(!gids_.empty(), ENODEV, "the instance has ended");
}

bool Port::hasGid(const uint8_t* gid) const {
  auto wanted = load<Gid>(gid);
  return wanted != Gid{} && std::ranges::find(gids_, wanted) != gids_.end();
}

void Port::checkSource(uint8_t port, bool global, uint8_t gidIndex) const {
  require(port == 1, EINVAL, "the address names a port other than 1");
  require(global || !roce_, EINVAL, "RoCE needs a global address");
  require(!global || hasIndex(gidIndex), EINVAL, "no GID at the source index");
}

void Port::resolve(uint8_t gidIndex, const uint8_t* gid) const {
  if (!roce_) return;
  require(isIpv4(gids_[gidIndex].data()) == isIpv4(gid), EINVAL, "the GIDs are of different families");
  require(hasGid(gid), ETIMEDOUT, "nobody has the destination GID");
}

bool Port::reaches(const ib_uverbs_qp_dest& address) const {
  return (roce_ || address.dlid == kLid) && (address.is_global == 0 || hasGid(address.dgid));
}

bool Port::reaches(const mlx5_wqe_av& address, bool extended) const {
  uint32_t route = extended ? be32toh(address.grh_gid_fl) : 0;
  bool gidsMatch = extended && hasIndex((route >> 20) & 0xff) && hasGid(address.rgid);
  if (roce_) return gidsMatch && std::ranges::equal(address.rmac, kMac);
  bool global = (route & (1 << 30)) != 0;
  return be16toh(address.rlid) == kLid && (!global || gidsMatch);
}

}  // namespace nic
