#pragma once

#include <errand/protocols/messaging/messenger_core.h>
#include <errand/protocols/rma/wire.h>

#include <map>

namespace errand::detail::rma {

class Target;
class Initiator;

/// A worker's regions, and its two roles towards each peer. A peer that uses no remote memory costs nothing.
class RemoteAccess final : MessengerCore::Extension, MessageHandler, Immovable {
 public:
  explicit RemoteAccess(MessengerCore& core);
  ~RemoteAccess();
  static RemoteAccess& of(const MessengerCore& core) { return static_cast<RemoteAccess&>(core.extension()); }

  Status checkExpose(const ExposeOptions& options) const;
  /// The region can be found by the name until it is removed.
  Name add(Region& region);
  void remove(const Name& name) { regions_.erase(name.id); }

  /// Only while the connection is not closed.
  Initiator& initiatorFor(Peer& peer);

 private:
  bool busyWith(const Peer& peer) const override;
  void onOpen(const Peer& peer) override;
  void onClosed(const Peer& peer, const Error& error) override;
  void addTo(WorkerGauges& gauges) const override;
  void onMessage(Arrival& arrival) override;
  Status onRequest(Kind kind, Arrival& arrival);

  MessengerCore& core_;
  uint64_t lastRegionId_ = 0;
  std::map<uint64_t, Region*> regions_;
  // By the peer's id.
  std::map<uint64_t, Rc<Initiator>> initiators_;
  std::map<uint64_t, Rc<Target>> targets_;
};

}  // namespace errand::detail::rma
