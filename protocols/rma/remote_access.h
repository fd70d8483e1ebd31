#pragma once

#include <errand/protocols/receive/arrival.h>
#include <errand/protocols/rma/wire.h>
#include <errand/protocols/worker.h>

#include <map>

namespace errand::detail::rma {

class Guest;
class Initiator;

/// A worker's regions, and its two roles towards each peer. A peer that uses no remote memory costs nothing.
class RemoteAccess final : MessageHandler, Immovable {
 public:
  explicit RemoteAccess(WorkerCore& core);
  ~RemoteAccess();

  Status checkExpose(const ExposeOptions& options) const;
  /// The region can be found by the name until it is removed.
  Name add(Region& region);
  void remove(const Name& name) { regions_.erase(name.id); }

  /// Only while the connection is not closed.
  Initiator& initiatorFor(Peer& peer);
  bool busyWith(const Peer& peer) const;
  void onOpen(const Peer& peer);
  void onClosed(const Peer& peer, const Error& error);
  void addTo(WorkerGauges& gauges) const;

 private:
  void onMessage(Arrival& arrival) override;
  Status onRequest(Peer& peer, Kind kind, Arrival& arrival);

  WorkerCore& core_;
  uint64_t lastRegionId_ = 0;
  std::map<uint64_t, Region*> regions_;
  // By the peer's id.
  std::map<uint64_t, Rc<Initiator>> initiators_;
  std::map<uint64_t, Rc<Guest>> guests_;
};

}  // namespace errand::detail::rma
