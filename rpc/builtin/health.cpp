#include <errand/builtin.errand.h>
#include <errand/rpc/builtin/builtins.h>

namespace errand::detail {
namespace {

class HealthService final : public builtin::HealthActor {
 public:
  explicit HealthService(Builtins& host) : host_(host) {}

 private:
  using State = builtin::Health::State;

  Task<> check(CheckCall call) override {
    const auto [state, reason] = host_.directory().health(call.params().getActor());
    call.results().setState(state == Health::Serving    ? State::SERVING
                            : state == Health::Draining ? State::DRAINING
                                                        : State::NOT_SERVING);
    call.results().setReason(reason);
    return {};
  }

  const Builtins& host_;
};

}  // namespace

std::unique_ptr<Actor> makeHealthService(Builtins& host) { return std::make_unique<HealthService>(host); }

}  // namespace errand::detail
