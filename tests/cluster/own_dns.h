#pragma once

#include <sched.h>
#include <sys/mount.h>

#include "dns_server.h"
#include "rig.h"

namespace errand::test {

using DnsAnswer = std::optional<DnsServer::Answer>;

/// It has hosts, a resolv.conf and a host name of its own.
struct OwnDns : Hosted {
  OwnDns() : Hosted(3) {
    requireCall(unshare(CLONE_NEWNS | CLONE_NEWUTS) == 0, "unshare");
    requireCall(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0, "making the mounts private");
    for (const std::string name : kFiles) {
      requireCall(
          mount(writeFile(name, "").c_str(), ("/etc/" + name).c_str(), nullptr, MS_BIND, nullptr) == 0,
          "mount");
    }
    writeFile("hosts", "::1 localhost\n127.0.0.1 localhost\n");
    configure("");
  }
  ~OwnDns() {
    for (const std::string name : kFiles) umount(("/etc/" + name).c_str());
  }

  void configure(const std::string& lines) const {
    writeFile("resolv.conf", lines + "\nnameserver 127.0.0.53\n");
  }
  /// A zone in which `name` has these addresses, and no other name exists.
  static DnsServer::Zone zoneOf(const std::string& name, const Addresses& hosts, bool dropsIpv6 = false) {
    return [=](const std::string& asked, uint16_t type) -> DnsAnswer {
      if (type == DnsServer::kAaaa && dropsIpv6) return std::nullopt;
      DnsServer::Answer answer{asked == name ? DnsServer::kNoError : DnsServer::kNoSuchName};
      for (const std::string& host : hosts) {
        if (asked == name && (host.find(':') != host.npos) == (type == DnsServer::kAaaa))
          answer.records.push_back(DnsServer::ip(host));
      }
      return answer;
    };
  }
  /// With a new client, so that nothing is remembered.
  Result<Reply<Memo>> call(const std::string& address, Duration timeout) {
    return ask(addNode().connect<Peer>(address + "/peer"), timeout);
  }

  static constexpr const char* kFiles[] = {"hosts", "resolv.conf"};
};

inline DnsAnswer silence(const std::string&, uint16_t) { return std::nullopt; }

}  // namespace errand::test
