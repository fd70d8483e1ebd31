#include <errand/rpc/builtin/builtins.h>

#include <errand/rpc/client/reference.h>

namespace errand::detail {

Builtins::Builtins(Directory& directory) : directory_(directory) {
  directory.setBuiltins([this](std::string_view name) { return find(name); });
}

ActorCell* Builtins::find(std::string_view name) {
  struct Service {
    std::string_view name;
    bool offered;
    std::unique_ptr<Actor> (*make)(Builtins&);
  };
  if (!directory_.hasListened() || !directory_.node().root().cancellation()) return nullptr;
  const Options& options = directory_.node().loop().options();
  const Service services[] = {{kHealthName, true, makeHealthService},
                              {kReflectionName, options.reflection, makeReflectionService},
                              {kStatisticsName, options.remoteStatistics, makeStatisticsService}};
  for (size_t i = 0; i < std::size(services); ++i) {
    if (services[i].name != name || !services[i].offered) continue;
    if (cells_[i] == nullptr) {
      std::unique_ptr<Actor> actor = services[i].make(*this);
      Actor* object = actor.get();
      cells_[i] = new ActorCell(directory_, {{std::move(actor), object}}, Directory::kUnlisted, 0);
    }
    return cells_[i];
  }
  return nullptr;
}

void Builtins::stopAll() {
  for (ActorCell* cell : std::exchange(cells_, {})) {
    if (cell != nullptr) cell->stop();
  }
}

AnyRef builtinBeside(const AnyRef& actor, std::string_view name) {
  const Reference& reference = RefAccess::reference(actor);
  const Target target = reference.target().value();
  return reference.route().node().referenceTo(
      Target{.addresses = target.addresses, .name = std::string(name), .incarnation = target.incarnation});
}

}  // namespace errand::detail
