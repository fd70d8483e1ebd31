#include <errand/builtin.errand.h>
#include <errand/rpc/core/node_core.h>
#include <errand/transport/base/text.h>

namespace errand {
namespace detail {
namespace {

class HealthService final : public builtin::HealthActor {
 public:
  explicit HealthService(NodeCore& node) : node_(node) {}

 private:
  using State = builtin::Health::State;

  Task<> check(CheckCall call) override {
    const auto [state, reason] = judge(call.params().getActor());
    call.results().setState(state);
    call.results().setReason(reason);
    return {};
  }

  std::pair<State, std::string> judge(const std::string& actor) const {
    const Builtins& host = node_.builtins();
    if (host.health == Health::Draining) return {State::DRAINING, host.healthReason};
    if (node_.draining()) return {State::DRAINING, ""};
    if (host.health != Health::Serving) return {State::NOT_SERVING, host.healthReason};
    const auto& failed = node_.directory().failed();
    if (actor.empty() ? !failed.empty() : failed.contains(actor)) {
      return {State::NOT_SERVING, concat("the actor \"", actor.empty() ? *failed.begin() : actor,
                                         "\" has crashed, and will not be restarted")};
    }
    if (!actor.empty()) {
      const ActorCell* cell = node_.directory().find(actor);
      if (cell == nullptr) return {State::NOT_SERVING, Binding(actor, 0, 0).noActor().message()};
      if (cell->restarting()) return {State::NOT_SERVING, "the actor is waiting to be restarted"};
    }
    return {State::SERVING, host.healthReason};
  }

  NodeCore& node_;
};

}  // namespace

std::unique_ptr<Actor> makeHealthService(NodeCore& node) { return std::make_unique<HealthService>(node); }

}  // namespace detail

void Node::setHealth(Health health, std::string_view reason) {
  core_.builtins().health = health;
  core_.builtins().healthReason = reason;
}

}  // namespace errand
