#pragma once

#include <errand/rpc/balance.h>
#include <errand/rpc/etcd/etcd_address.h>
#include <errand/rpc/runtime/node_service.h>
#include <errand/rpc/server/directory.h>

#include <memory>

namespace errand::detail {

/// Keeps a key for this node in etcd, under a lease, until the node starts to drain.
class Announcement final : public NodeService {
 public:
  /// Throws if the options are bad.
  Announcement(Directory& directory, EtcdAddress address, const AnnounceOptions& options);

  /// Gives the outcome of the first try.
  Pending<void> start();
  void onDrain() override;

 private:
  class Lease;

  CallRuntime& node_;
  const std::shared_ptr<Lease> lease_;
  Rc<Operation> first_;
  Pending<void> keeping_;
};

}  // namespace errand::detail
