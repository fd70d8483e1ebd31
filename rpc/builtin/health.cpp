#include <errand/builtin.errand.h>
#include <errand/rpc/builtin/builtins.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

class HealthService final : public builtin::HealthActor {
 public:
  explicit HealthService(Builtins& host) : host_(host) {}

 private:
  using State = builtin::Health::State;

  Task<> check(CheckCall call) override {
    const auto [state, reason] = judge(call.params().getActor());
    call.results().setState(state);
    call.results().setReason(reason);
    return {};
  }

  std::pair<State, std::string> judge(const std::string& actor) const {
    const Directory& directory = host_.directory();
    if (host_.health == Health::Draining) return {State::DRAINING, host_.healthReason};
    if (directory.node().draining()) return {State::DRAINING, ""};
    if (host_.health != Health::Serving) return {State::NOT_SERVING, host_.healthReason};
    const auto& failed = directory.failed();
    if (actor.empty() ? !failed.empty() : failed.contains(actor)) {
      return {State::NOT_SERVING, concat("the actor \"", actor.empty() ? *failed.begin() : actor,
                                         "\" has crashed, and will not be restarted")};
    }
    if (!actor.empty()) {
      const ActorCell* cell = directory.find(actor);
      if (cell == nullptr) return {State::NOT_SERVING, noActor(actor).message()};
      if (cell->restarting()) return {State::NOT_SERVING, "the actor is waiting to be restarted"};
    }
    return {State::SERVING, host_.healthReason};
  }

  const Builtins& host_;
};

}  // namespace

std::unique_ptr<Actor> makeHealthService(Builtins& host) { return std::make_unique<HealthService>(host); }

}  // namespace errand::detail
