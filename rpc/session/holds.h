// An owned actor lives while anything holds it. A node that is handed a reference by the actor's own node
// says Retain before it answers, and Release when its last copy goes. The message itself holds the actor
// until then, so one that is lost or refused leaves nothing to undo.
#pragma once

#include <errand/rpc/references/table.h>
#include <errand/transport/base/timers.h>

#include <map>
#include <set>
#include <utility>

namespace errand::detail {

class ActorCell;
class Session;

/// The holds that cross one session, in both directions.
class Holds final : Timer {
 public:
  /// References that are on their way to the peer, which may then hold and call their actors. It lasts until
  /// a Retain for each can have come.
  class Offer : public Listed<Offer> {
   public:
    /// `references` keep the actors alive meanwhile, and outlast this. A lease that runs out empties its own.
    Offer(Holds& holds, ReferenceTable& references);
    ~Offer();

   private:
    friend class Holds;
    Holds& holds_;
    ReferenceTable& references_;
    size_t newHolds_;
    bool leased_ = false;
  };

  explicit Holds(Session& session) : session_(session) {}

  /// Keeps an actor of the peer alive.
  Rc<Counted> holdRemotely(uint32_t actor, uint64_t token);

  /// Fails if the peer would have too many holds once it had these.
  Status checkRoomFor(const ReferenceTable& references) const;
  void onRetain(uint32_t actor, uint64_t token);
  void onRelease(uint32_t actor, uint64_t token);
  void onClosed();

  bool empty() const { return taken_.empty() && granted_.empty(); }

 private:
  class Remote;
  using Key = std::pair<uint32_t, uint64_t>;
  struct Grant {
    Rc<Counted> hold;
    Duration lease;
  };

  ActorCell* actorOf(const AnyRef& reference) const;
  size_t countNewHolds(const ReferenceTable& references) const;
  void watchFor(Duration lease);
  void run() override;
  void expireLeases();

  Session& session_;
  std::map<Key, Remote*> taken_;
  std::map<Key, Grant> granted_;
  std::set<std::pair<Duration, Key>> leases_;  // Of those that have one.
  List<Offer> offers_;
  size_t offeredHolds_ = 0;
  size_t leasedOffers_ = 0;
  // Silence is counted in beats, so that a stall of this node's own counts as one.
  Duration shortestLease_ = kForever;
  Duration silence_{};
  uint64_t framesAtBeat_ = 0;
};

}  // namespace errand::detail
