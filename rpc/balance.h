#pragma once

#include <errand/rpc/pending.h>

#include <functional>
#include <string>
#include <vector>

namespace errand {

/// Gives the addresses of the nodes that a balanced reference may use. It is called from the run queue.
using Resolver = std::function<Pending<std::vector<std::string>>()>;

/// The nodes behind a balanced reference.
class Members {
 public:
  static Members list(std::vector<std::string> addresses) { return {std::move(addresses), "", nullptr}; }
  /// Every address that `host:port` resolves to.
  static Members dns(std::string name) { return {{}, std::move(name), nullptr}; }
  static Members from(Resolver resolver) { return {{}, "", std::move(resolver)}; }

 private:
  friend class Node;
  Members(std::vector<std::string> addresses, std::string name, Resolver resolver)
      : addresses_(std::move(addresses)), dnsName_(std::move(name)), resolver_(std::move(resolver)) {}

  std::vector<std::string> addresses_;
  std::string dnsName_;
  Resolver resolver_;
};

/// How a balanced reference picks the node for a call.
enum class Strategy : uint8_t {
  RoundRobin,
  /// The node with the fewest of this node's calls unanswered.
  LeastLoaded,
  /// By `Request::balanceKey`. Every client picks the same node, and losing one moves only its own keys.
  ConsistentHash,
};

/// Later releases add fields.
struct BalanceOptions {
  Strategy strategy = Strategy::RoundRobin;
  /// For one call, within its deadline. 1 turns retries off.
  uint32_t maxAttempts = 3;
  /// Retries draw on a budget of `retryBurst`, to which each new call adds `retryRatio`.
  uint32_t retryBurst = 256;
  double retryRatio = 0.2;
  /// How old the answer of DNS or a resolver may be before a call has it asked again.
  SaturatingDuration refresh = std::chrono::seconds(30);
};

}  // namespace errand
