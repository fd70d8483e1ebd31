#pragma once

#include <errand/rpc/node.h>

#include <array>

namespace errand::detail {

inline constexpr std::string_view kBuiltinPrefix = "errand.";
inline constexpr std::string_view kHealthName = "errand.health";
inline constexpr std::string_view kReflectionName = "errand.reflection";
inline constexpr std::string_view kStatisticsName = "errand.statistics";

/// The actors of builtin.capnp. Each is made when it is first called. They are not in the directory, and are
/// looked for only once that has failed.
class Builtins : Immovable {
 public:
  explicit Builtins(NodeCore& node) : node_(node) {}

  /// Null if this node offers no such service.
  [[gnu::cold, gnu::noinline]] ActorCell* find(std::string_view name);
  void stopAll();

  /// What the host has set.
  Health health = Health::Serving;
  std::string healthReason;

 private:
  NodeCore& node_;
  std::array<ActorCell*, 3> cells_{};
};

std::unique_ptr<Actor> makeHealthService(NodeCore& node);
std::unique_ptr<Actor> makeReflectionService(NodeCore& node);
std::unique_ptr<Actor> makeStatisticsService(NodeCore& node);

/// The service of that name on the very node that `actor` leads to, even if that is one of a group.
AnyRef builtinBeside(const AnyRef& actor, std::string_view name);

}  // namespace errand::detail
