#include <support/lossy_network.h>

#include <support/own_process.h>

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstring>
#include <random>

namespace errand::test {
namespace {

using detail::Fd;

// 192.0.2.1, of a range that is set aside for examples.
constexpr uint32_t kFirstHost = 0xc0000201;

Fd opened(const char* path, int flags) {
  Fd file(open(path, flags | O_CLOEXEC));
  requireCall(static_cast<bool>(file), path);
  return file;
}

Fd currentNamespace() { return opened("/proc/thread-self/ns/net", O_RDONLY); }

Fd makeDevice(uint32_t address) {
  Fd device = opened("/dev/net/tun", O_RDWR | O_NONBLOCK);
  ifreq request{};
  request.ifr_flags = IFF_TUN | IFF_NO_PI;
  requireCall(ioctl(device.get(), TUNSETIFF, &request) == 0, "TUNSETIFF");

  const Fd control(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const auto set = [&](unsigned long what, uint32_t value) {
    const sockaddr_in in{AF_INET, 0, {htonl(value)}, {}};
    std::memcpy(&request.ifr_addr, &in, sizeof in);
    requireCall(ioctl(control.get(), what, &request) == 0, "setting an address");
  };
  set(SIOCSIFADDR, address);
  set(SIOCSIFNETMASK, 0xffffff00);
  request.ifr_flags = IFF_UP | IFF_RUNNING;
  requireCall(ioctl(control.get(), SIOCSIFFLAGS, &request) == 0, "SIOCSIFFLAGS");
  ifreq loopback{{"lo"}, {}};
  loopback.ifr_flags = IFF_UP;
  requireCall(ioctl(control.get(), SIOCSIFFLAGS, &loopback) == 0, "bringing up loopback");
  return device;
}

}  // namespace

LossyNetwork::LossyNetwork(size_t hosts) : home_(currentNamespace()) {
  for (uint32_t host = 0; host < hosts; ++host) {
    requireCall(unshare(CLONE_NEWNET) == 0, "making a network namespace");
    hosts_.push_back({currentNamespace(), makeDevice(kFirstHost + host)});
  }
  router_ = std::thread([this] { route(); });
}

LossyNetwork::~LossyNetwork() {
  stopping_ = true;
  router_.join();
  setns(home_.get(), CLONE_NEWNET);
}

std::string LossyNetwork::addressOf(size_t host) {
  const in_addr address{htonl(kFirstHost + host)};
  char text[INET_ADDRSTRLEN];
  return inet_ntop(AF_INET, &address, text, sizeof text);
}

void LossyNetwork::enter(size_t host) {
  requireCall(setns(hosts_.at(host).space.get(), CLONE_NEWNET) == 0, "setns");
}

void LossyNetwork::route() {
  std::vector<pollfd> devices;
  devices.reserve(hosts_.size());
  for (const Host& host : hosts_) devices.push_back({host.device.get(), POLLIN, 0});
  std::minstd_rand dice;
  struct {
    iphdr header;
    char rest[2000];
  } packet{};
  while (!stopping_) {
    poll(devices.data(), devices.size(), 10);
    for (size_t from = 0; from < hosts_.size(); ++from) {
      const ssize_t got = devices[from].revents != 0 ? read(devices[from].fd, &packet, sizeof packet) : 0;
      const size_t to = ntohl(packet.header.daddr) - kFirstHost;
      if (got <= 0 || packet.header.version != 4 || to >= hosts_.size()) continue;
      if (from == cutOff_ || to == cutOff_) continue;
      if (dice() % 100 < lossPercent_ || write(devices[to].fd, &packet, got) != got) ++packetsLost_;
    }
  }
}

}  // namespace errand::test
