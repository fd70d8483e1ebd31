#pragma once

#include <errand/rpc/cluster/member_source.h>
#include <errand/rpc/etcd/etcd_address.h>

namespace errand::detail {

/// Follows the nodes that have announced themselves under a prefix. Throws as EtcdClient's constructor does.
std::unique_ptr<MemberSource> makeEtcdSource(Membership& members, EtcdAddress address);

}  // namespace errand::detail
