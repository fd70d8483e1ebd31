#pragma once

#include <errand/transport/loop.h>
#include <errand/transport/system/poller.h>

// The replacements for what newer releases deprecate are not in 1.18.
#define CARES_NO_DEPRECATED
#include <ares.h>

#include <map>
#include <string>
#include <vector>

namespace errand::detail {

/// What resolv.conf and the environment say, as the C library reads them. c-ares 1.18 misses several options.
struct DnsSettings {
  static DnsSettings ofSystem();
  /// The absolute names to ask for, in order.
  std::vector<std::string> namesFor(const std::string& name) const;

  Duration timeout = std::chrono::seconds(5);
  int attempts = 2;
  size_t leastDots = 1;
  bool asksForIpv6 = true;
  int aresFlags = 0;
  std::vector<std::string> domains;
};

/// A c-ares channel that the loop drives. c-ares calls back from within the loop's poll and timers.
class DnsChannel final : Timer {
 public:
  DnsChannel(Loop& loop, Poller& poller) : loop_(loop), poller_(poller) {}
  ~DnsChannel();

  /// These two return a c-ares status.
  int open(const DnsSettings& settings);
  int openHostsFile();
  ares_channel get() const { return channel_; }
  /// Call after starting a query.
  void watchTimeouts();

 private:
  struct Socket final : Watcher {
    Socket(DnsChannel& channel, ares_socket_t descriptor) : owner(channel), socket(descriptor) {}
    void onEvents(uint32_t events) override;
    using Watcher::watch;
    DnsChannel& owner;
    ares_socket_t socket;
  };

  int open(ares_options options, int mask);
  void onSocketState(ares_socket_t socket, bool readable, bool writable);
  void process(ares_socket_t readable, ares_socket_t writable);
  void run() override { process(ARES_SOCKET_BAD, ARES_SOCKET_BAD); }

  Loop& loop_;
  Poller& poller_;
  ares_channel channel_ = nullptr;
  std::map<ares_socket_t, Socket> sockets_;
};

}  // namespace errand::detail
