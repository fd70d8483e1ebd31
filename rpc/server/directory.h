#pragma once

#include <errand/rpc/server/actor_cell.h>

#include <map>
#include <set>

namespace errand::detail {

/// The actors of a node that have not been stopped, by number and by name.
class Directory : Immovable {
 public:
  /// The number of an actor that no reference can name.
  static constexpr uint32_t kUnlisted = UINT32_MAX;

  ActorCell& add(NodeCore& node, ActorSpec spec);
  /// With its names, which count as failed if it has `crashed`.
  void remove(ActorCell& cell, bool crashed);
  void stopAll();

  Status publish(std::string_view name, ActorCell& cell);
  void unpublish(std::string_view name);

  /// Null if there is none.
  [[gnu::noinline]] ActorCell* find(std::string_view name) const;
  [[gnu::noinline]] ActorCell* find(uint32_t id, uint64_t token) const;
  const auto& published() const { return byName_; }
  /// The names whose actors crashed for good, until each is published again or unpublished.
  const auto& failed() const { return failed_; }
  /// Changes whenever something that was found may no longer be.
  uint64_t version() const { return version_; }
  size_t size() const { return cells_.size() - vacant_.size(); }
  /// Some are null.
  const std::vector<ActorCell*>& cells() const { return cells_; }
  /// One of its names, or empty.
  std::string_view nameOf(const ActorCell& cell) const {
    const auto found = names_.find(&cell);
    return found != names_.end() ? found->second : std::string_view();
  }

 private:
  std::vector<ActorCell*> cells_;
  std::vector<uint32_t> vacant_;
  std::map<std::string, ActorCell*, std::less<>> byName_;
  std::multimap<const ActorCell*, std::string> names_;
  std::set<std::string, std::less<>> failed_;
  uint64_t version_ = 1;
};

}  // namespace errand::detail
