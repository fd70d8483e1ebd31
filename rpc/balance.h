#pragma once

#include <errand/rpc/pending.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace errand {

namespace detail {
class NodeCore;
}  // namespace detail

/// A node behind a balanced reference. Later releases add fields.
struct ClusterMember {
  static constexpr uint32_t kMaxWeight = 65535;

  std::string address;
  /// Its share of the calls or keys, against the others' weights. From 1 to kMaxWeight.
  uint32_t weight = 1;

  bool operator==(const ClusterMember&) const = default;
};

/// Gives the addresses of the nodes that a balanced reference may use. It is called from the run queue.
using Resolver = std::function<Pending<std::vector<std::string>>()>;

/// Where a balanced reference gets its members.
class Members {
 public:
  static Members list(std::vector<std::string> addresses);
  static Members weighted(std::vector<ClusterMember> members) { return {Kind::List, "", std::move(members)}; }
  /// Every address that `host:port` resolves to.
  static Members dns(std::string name) { return {Kind::Dns, std::move(name)}; }
  /// The SRV records of the best priority, with their weights.
  static Members srv(std::string name) { return {Kind::Srv, std::move(name)}; }
  /// The nodes that have announced themselves at `etcd://HOST:PORT[,HOST:PORT]/PREFIX`.
  static Members etcd(std::string address) { return {Kind::Etcd, std::move(address)}; }
  static Members from(Resolver resolver) { return {Kind::Resolver, "", {}, std::move(resolver)}; }
  /// Calls wait for the first `Cluster::setMembers`.
  static Members pushed() { return {Kind::Pushed, ""}; }
  /// For a command line: `etcd://...`, `srv://NAME`, `dns://HOST:PORT`, or addresses with commas between.
  static Members parse(std::string_view text);

 private:
  friend class detail::NodeCore;
  enum class Kind : uint8_t { List, Dns, Srv, Etcd, Resolver, Pushed };

  Members(Kind kind, std::string name, std::vector<ClusterMember> members = {}, Resolver resolver = nullptr)
      : kind_(kind), name_(std::move(name)), members_(std::move(members)), resolver_(std::move(resolver)) {}

  Kind kind_;
  std::string name_;
  std::vector<ClusterMember> members_;
  Resolver resolver_;
};

/// How a balanced reference picks the node for a call.
enum class Strategy : uint8_t {
  RoundRobin,
  /// Of up to eight nodes, the one with the fewest of this node's calls unanswered for its weight.
  LeastLoaded,
  /// By `Request::balanceKey`. Every client picks the same node, and losing one moves only its own keys.
  ConsistentHash,
};

/// Later releases add fields.
struct BalanceOptions {
  Strategy strategy = Strategy::RoundRobin;
  /// For one call, within its deadline. 1 turns retries and hedges off.
  uint32_t maxAttempts = 3;
  /// Retries and hedges draw on a budget of `retryBurst`, to which each new call adds `retryRatio`.
  uint32_t retryBurst = 256;
  double retryRatio = 0.2;
  /// How old the answer of DNS or a resolver may be before a call has it asked again.
  SaturatingDuration refresh = std::chrono::seconds(30);
  /// An idempotent call that is unanswered for this long also goes to another member, unless it has bulk
  /// parameters. Under ConsistentHash, only the calls of `Cluster::among` do.
  SaturatingDuration hedgeAfter = kForever;
  /// A member that is dialled or called, and stays silent for this long, gets no calls until it is heard
  /// again.
  SaturatingDuration ejectAfter = std::chrono::seconds(1);
};

/// Later releases add fields.
struct AnnounceOptions {
  /// Empty takes one of those that references to the node carry.
  std::string address{};
  uint32_t weight = 1;
};

}  // namespace errand
