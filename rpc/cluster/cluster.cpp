// What the public types of balancing do with their Membership.
#include <errand/rpc/cluster.h>

#include <errand/rpc/cluster/balanced_route.h>
#include <errand/transport/base/text.h>

namespace errand {

using namespace detail;

namespace {

Membership& membershipOf(const AnyRef& ref) {
  return static_cast<BalancedRoute&>(RefAccess::reference(ref).route()).members();
}

}  // namespace

Members Members::list(std::vector<std::string> addresses) {
  return weighted(withEqualWeights(std::move(addresses)));
}

Members Members::parse(std::string_view text) {
  text = trim(text);
  if (text.starts_with("etcd://")) return etcd(std::string(text));
  if (text.starts_with("srv://")) return srv(std::string(text.substr(6)));
  if (text.starts_with("dns://")) return dns(std::string(text.substr(6)));
  std::vector<std::string> addresses;
  for (size_t at = 0, end = 0; at < text.size(); at = end + 1) {
    end = std::min(text.find(',', at), text.size());
    addresses.emplace_back(text.substr(at, end - at));
  }
  return list(std::move(addresses));
}

std::vector<ClusterMember> AnyCluster::members() const {
  std::vector<ClusterMember> members;
  for (const auto& member : membershipOf(ref_).all()) members.push_back({member->address, member->weight});
  return members;
}

Status AnyCluster::setMembers(const std::vector<ClusterMember>& members) const {
  return membershipOf(ref_).assign(members);
}

uint64_t AnyCluster::version() const { return membershipOf(ref_).version(); }
Pending<void> AnyCluster::changedSince(uint64_t version) const {
  return membershipOf(ref_).changedSince(version);
}

std::vector<std::string> AnyCluster::owners(std::string_view key, size_t count) const {
  Membership& members = membershipOf(ref_);
  std::vector<std::string> owners;
  if (count == 0) return owners;
  members.ring().walk(stableHash(key), [&](uint32_t index) {
    owners.push_back(members.all()[index]->address);
    return owners.size() == count;
  });
  return owners;
}

bool AnyCluster::usable(std::string_view address) const {
  const auto known = Membership::canonical(address);
  return known && membershipOf(ref_).usable(*known);
}

AnyRef AnyCluster::anyAmong(const std::vector<std::string>& addresses) const {
  if (addresses.empty()) raiseMisuse("name at least one member");
  std::vector<std::string> among;
  among.reserve(addresses.size());
  for (const std::string& address : addresses) among.push_back(Membership::canonical(address).value());
  return RefAccess::make(Rc(new Reference(*new BalancedRoute(membershipOf(ref_), std::move(among)))));
}

}  // namespace errand
