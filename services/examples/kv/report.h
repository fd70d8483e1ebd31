// The client's table: how each step travelled, and how fast.
#pragma once

#include <errand/rpc/node.h>

#include <cstdio>

namespace kv {

/// A counter that grows when a protocol is used.
struct Protocol {
  const char* name;
  uint64_t errand::Counters::*counter;
};

inline constexpr Protocol kProtocols[] = {
    // How this node's messages left.
    {"eager short", &errand::Counters::shortMessages},
    {"eager bcopy", &errand::Counters::bcopyMessages},
    {"eager zcopy", &errand::Counters::zcopyMessages},
    {"fragments", &errand::Counters::fragmentedMessages},
    {"rendezvous", &errand::Counters::rendezvousMessages},
    // How large values came in.
    {"borrowed in place", &errand::Counters::bytesBorrowed},
    {"mapped read", &errand::Counters::bytesMapped},
    {"process_vm_readv", &errand::Counters::bytesProcessRead},
    {"RDMA read", &errand::Counters::bytesRdmaRead},
    {"direct socket read", &errand::Counters::bytesPlaced},
    {"staged copy", &errand::Counters::bytesStaged},
};

/// Times one step, from its construction until it is printed.
class Step {
 public:
  Step(const errand::Node& node, errand::AnyRef peer) : node_(node), peer_(std::move(peer)) {}

  static void printHeading() { printRow("step", "transport", "speed", "protocol"); }

  void printLatency(const std::string& name, size_t calls) const {
    print(name, "%.1f us a call", seconds() * 1e6 / static_cast<double>(calls));
  }
  void printRate(const std::string& name, size_t calls) const {
    print(name, "%.0f calls/s", static_cast<double>(calls) / seconds());
  }
  void printBandwidth(const std::string& name, size_t sizeBytes) const {
    print(name, "%.3g GB/s", static_cast<double>(sizeBytes) / 1e9 / seconds());
  }

 private:
  using Clock = std::chrono::steady_clock;

  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  void print(const std::string& name, const char* speedFormat, double speed) const {
    char speedText[40];
    snprintf(speedText, sizeof speedText, speedFormat, speed);
    std::string protocols;
    for (const Protocol& protocol : kProtocols) {
      if (node_.counters().*protocol.counter == before_.*protocol.counter) continue;
      protocols += (protocols.empty() ? "" : ", ") + std::string(protocol.name);
    }
    const auto connection = peer_.connection();
    printRow(name.c_str(), connection ? connection->transport.c_str() : "closed", speedText,
             protocols.c_str());
  }

  static void printRow(const char* step, const char* transport, const char* speed, const char* protocol) {
    printf("%-28s %-9s %17s  %s\n", step, transport, speed, protocol);
    fflush(stdout);
  }

  const errand::Node& node_;
  errand::AnyRef peer_;
  errand::Counters before_ = node_.counters();
  Clock::time_point start_ = Clock::now();
};

}  // namespace kv
