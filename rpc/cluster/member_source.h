#pragma once

#include <errand/rpc/balance.h>
#include <errand/transport/base/address.h>

#include <memory>

namespace errand::detail {

class Membership;

/// Keeps a Membership up to date, through its `update`. The Membership owns it.
class MemberSource : Immovable {
 public:
  virtual ~MemberSource() = default;
  /// Somebody needs the members. Returns whether an update is on its way.
  virtual bool refresh() = 0;
  /// Whether updates come only after `refresh`.
  virtual bool isPolled() const { return false; }
};

std::unique_ptr<MemberSource> makeResolverSource(Membership& members, Resolver resolver);
std::unique_ptr<MemberSource> makeDnsSource(Membership& members, std::string_view scheme, Address address);
std::unique_ptr<MemberSource> makeSrvSource(Membership& members, std::string name);

std::vector<ClusterMember> withEqualWeights(std::vector<std::string> addresses);

}  // namespace errand::detail
