// An owned actor lives while anything holds it. A node that is handed a reference by the actor's own node
// says Retain before it answers, and Release when its last copy goes. The message itself holds the actor
// until then, so one that is lost or refused leaves nothing to undo.
#pragma once

#include <errand/transport/base/counted.h>

#include <map>

namespace errand::detail {

class ActorCell;
class Session;

/// Keeps an actor of this node alive. Null if it is not owned.
Rc<Counted> holdLocally(ActorCell& cell);

/// The holds that cross one session, in both directions.
class Holds {
 public:
  explicit Holds(Session& session) : session_(session) {}

  /// Keeps an actor of the peer alive.
  Rc<Counted> holdRemotely(uint32_t actor, uint64_t token);

  void onRetain(uint32_t actor, uint64_t token);
  void onRelease(uint32_t actor, uint64_t token) { granted_.erase({actor, token}); }
  void onClosed() { granted_.clear(); }

  bool empty() const { return taken_.empty() && granted_.empty(); }

 private:
  class Remote;
  using Key = std::pair<uint32_t, uint64_t>;

  Session& session_;
  std::map<Key, Remote*> taken_;
  std::map<Key, Rc<Counted>> granted_;  // No more than there are owned actors that the peer was handed.
};

}  // namespace errand::detail
