#pragma once

#include <errand/rpc/node.h>
#include <errand/rpc/server/directory.h>

#include <array>

namespace errand::detail {

inline constexpr std::string_view kReflectionName = "errand.reflection";
inline constexpr std::string_view kStatisticsName = "errand.statistics";

/// The actors of builtin.capnp. Each is made when it is first called. They are not in the directory, and are
/// looked for only once that has failed.
class Builtins : Immovable {
 public:
  explicit Builtins(Directory& directory);

  Directory& directory() const { return directory_; }

  /// Null if this node offers no such service.
  [[gnu::cold, gnu::noinline]] ActorCell* find(std::string_view name);
  void stopAll();

 private:
  Directory& directory_;
  std::array<ActorCell*, 3> cells_{};
};

std::unique_ptr<Actor> makeHealthService(Builtins& host);
std::unique_ptr<Actor> makeReflectionService(Builtins& host);
std::unique_ptr<Actor> makeStatisticsService(Builtins& host);

/// The service of that name on the very node that `actor` leads to, even if that is one of a group.
AnyRef builtinBeside(const AnyRef& actor, std::string_view name);

}  // namespace errand::detail
