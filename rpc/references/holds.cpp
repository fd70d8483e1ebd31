#include <errand/rpc/references/holds.h>

#include <errand/rpc/core/node_core.h>
#include <errand/rpc/message/wire.h>

namespace errand::detail {
namespace {

class LocalHold final : public Counted {
 public:
  explicit LocalHold(ActorCell& cell) : cell_(&cell) { cell.countHolds(1); }
  ~LocalHold() override { cell_->countHolds(-1); }

 private:
  const Rc<ActorCell> cell_;
};

}  // namespace

Rc<Counted> holdLocally(ActorCell& cell) { return Rc<Counted>(cell.owned() ? new LocalHold(cell) : nullptr); }

class Holds::Remote final : public Counted {
 public:
  Remote(Session& session, Key key) : session_(&session), key_(std::move(key)) { tell(wire::kRetain); }
  ~Remote() override {
    session_->holds().taken_.erase(key_);
    tell(wire::kRelease);
  }

 private:
  void tell(uint16_t handler) {
    session_->notify(handler, bytesOf(wire::ActorName{0, key_.first, key_.second}));
  }

  const Rc<Session> session_;
  const Key key_;
};

Rc<Counted> Holds::holdRemotely(uint32_t actor, uint64_t token) {
  Remote*& hold = taken_[{actor, token}];
  if (hold == nullptr) hold = new Remote(session_, {actor, token});
  return Rc<Counted>(hold);
}

void Holds::onRetain(uint32_t actor, uint64_t token) {
  ActorCell* cell = session_.node().directory().find(actor, token);
  if (cell != nullptr && cell->owned()) granted_[{actor, token}] = holdLocally(*cell);
}

}  // namespace errand::detail
