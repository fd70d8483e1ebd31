#pragma once

#include <errand/rpc/health.h>
#include <errand/rpc/references/target.h>
#include <errand/rpc/server/actor_cell.h>

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace errand::detail {

inline constexpr std::string_view kBuiltinPrefix = "errand.";
inline constexpr std::string_view kHealthName = "errand.health";

/// The actors of a node that have not been stopped, by number and by name, and how other nodes reach them.
class Directory : Immovable {
 public:
  /// The number of an actor that no reference can name.
  static constexpr uint32_t kUnlisted = UINT32_MAX;

  Directory(CallRuntime& node, uint64_t incarnation) : node_(node), incarnation_(incarnation) {}

  CallRuntime& node() const { return node_; }
  /// For the queues of actors' own work, which nothing holds back.
  HandlerGate& openGate() { return openGate_; }

  ActorCell& add(ActorSpec spec);
  /// With its names, which count as failed if it has `crashed`.
  void remove(ActorCell& cell, bool crashed);
  void stopAll();

  Status publish(std::string_view name, ActorCell& cell);
  void unpublish(std::string_view name);
  /// Asked about the names that are not published.
  void setBuiltins(std::function<ActorCell*(std::string_view)> find) { findBuiltin_ = std::move(find); }

  /// These give null if there is none.
  ActorCell* find(std::string_view name) const;
  ActorCell* findOrBuiltin(std::string_view name) const;
  ActorCell* find(uint32_t id, uint64_t token) const;
  ActorCell* findOwn(const Target& target) const {
    return isOwn(target) ? find(target.actor, target.token) : nullptr;
  }

  const auto& published() const { return byName_; }
  /// The names whose actors crashed for good, until each is published again or unpublished.
  const auto& failed() const { return failed_; }
  /// Changes whenever something that was found may no longer be.
  uint64_t version() const { return version_; }
  size_t size() const { return cells_.size() - vacant_.size(); }
  /// Some are null.
  const std::vector<ActorCell*>& cells() const { return cells_; }
  /// One of its names, or empty.
  std::string_view nameOf(const ActorCell& cell) const;

  /// What the host says. It does not hide a drain, or an actor that has crashed for good.
  void setHealth(HealthReport health);
  /// With a name, that actor must be there too.
  HealthReport health(const std::string& actor = "") const;
  /// Called when the node's health may have changed. It runs no user code.
  void onHealthChanged(std::function<void()> callback) { onHealthChanged_ = std::move(callback); }
  void reviewHealth() const {
    if (onHealthChanged_) onHealthChanged_();
  }

  uint64_t incarnation() const { return incarnation_; }
  bool isOwn(const Target& target) const { return target.incarnation == incarnation_; }
  void addListeningAddress(Address address) {
    if (std::ranges::count(listening_, address) == 0) listening_.push_back(std::move(address));
  }
  bool hasListened() const { return !listening_.empty(); }
  void advertise(std::vector<Address> addresses) { advertised_ = std::move(addresses); }
  /// What references to these actors carry.
  const std::vector<Address>& addresses() const { return advertised_ ? *advertised_ : listening_; }

 private:
  CallRuntime& node_;
  const uint64_t incarnation_;
  HandlerGate openGate_;
  std::vector<ActorCell*> cells_;
  std::vector<uint32_t> vacant_;
  std::map<std::string, ActorCell*, std::less<>> byName_;
  std::set<std::pair<const ActorCell*, std::string>> names_;
  std::set<std::string, std::less<>> failed_;
  std::function<ActorCell*(std::string_view)> findBuiltin_;
  uint64_t version_ = 1;
  HealthReport health_;
  std::function<void()> onHealthChanged_;
  std::vector<Address> listening_;
  std::optional<std::vector<Address>> advertised_;
};

/// Why a call finds no actor: by this name or, if that is empty, by its identity.
[[gnu::cold]] Error noActor(std::string_view name);

}  // namespace errand::detail
