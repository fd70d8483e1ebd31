#pragma once

#include <errand/rpc/balance.h>
#include <errand/rpc/ref.h>

#include <string>
#include <string_view>
#include <vector>

namespace errand {

/// The members of a balanced reference, whatever its interface. It is a value, for use on its node's thread.
class AnyCluster {
 public:
  AnyCluster() = default;

  /// Sorted by address.
  std::vector<ClusterMember> members() const;
  /// Replaces the members, until their source has news. If one is malformed, nothing changes.
  Status setMembers(const std::vector<ClusterMember>& members) const;
  /// Counts the changes of the members. It is 0 until they are first known.
  uint64_t version() const;
  /// Ends once `version()` is another. While that is 0, it fails if the members cannot be found.
  Pending<void> changedSince(uint64_t version) const;

  /// The addresses of the first `count` owners of a key, in the order in which ConsistentHash tries them.
  /// Every client with the same members agrees, so health plays no part.
  std::vector<std::string> owners(std::string_view key, size_t count = 1) const;
  /// False if it is no member, or is known to be unreachable, silent, draining or not serving.
  bool usable(std::string_view address) const;

 protected:
  const AnyRef& anyRef() const { return ref_; }
  AnyRef anyAmong(const std::vector<std::string>& addresses) const;

 private:
  friend class Node;
  AnyRef ref_;
};

/// The actors that several nodes publish under one name. Its references share their connections, what is
/// known of each member, and the retry budget.
template <class Interface>
class Cluster : public AnyCluster {
 public:
  /// Balanced over all the members.
  Ref<Interface> ref() const { return anyRef().template as<Interface>(); }
  /// To the first of these members that is serving. Retries and hedges go to the others, and nowhere else.
  /// Its calls need no `balanceKey`, and fail as NotFound if none of these is a member.
  Ref<Interface> among(const std::vector<std::string>& addresses) const {
    return anyAmong(addresses).template as<Interface>();
  }
  /// To one member, with retries.
  Ref<Interface> member(std::string address) const { return among({std::move(address)}); }
};

}  // namespace errand
