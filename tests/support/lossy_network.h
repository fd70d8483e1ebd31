#pragma once

#include <errand/transport/base/fd.h>
#include <errand/transport/base/types.h>

#include <atomic>
#include <string>
#include <thread>
#include <vector>

namespace errand::test {

/// Hosts, each a new network namespace with loopback and a TUN device. A thread carries packets between
/// them, and nowhere else, and loses some. It needs CAP_SYS_ADMIN, as under `unshare --map-root-user --net`.
class LossyNetwork : detail::Immovable {
 public:
  explicit LossyNetwork(size_t hosts);
  /// Takes this thread back to where it was.
  ~LossyNetwork();

  static std::string addressOf(size_t host);
  /// The sockets and the children that this thread makes from now on are on that host.
  void enter(size_t host);

  void setLossPercent(unsigned percent) { lossPercent_ = percent; }
  /// Nothing goes to or from it until `heal`.
  void cutOff(size_t host) { cutOff_ = host; }
  void heal() { cutOff_ = SIZE_MAX; }
  /// By chance, and not to a partition.
  uint64_t packetsLost() const { return packetsLost_; }

 private:
  struct Host {
    detail::Fd space;
    detail::Fd device;
  };
  void route();

  const detail::Fd home_;
  std::vector<Host> hosts_;
  std::atomic<unsigned> lossPercent_ = 0;
  std::atomic<size_t> cutOff_ = SIZE_MAX;
  std::atomic<uint64_t> packetsLost_ = 0;
  std::atomic<bool> stopping_ = false;
  std::thread router_;
};

}  // namespace errand::test
