#include <errand/rpc/server/directory.h>

#include <errand/transport/base/text.h>

namespace errand::detail {

ActorCell& Directory::add(ActorSpec spec) {
  if (vacant_.empty()) {
    vacant_.push_back(static_cast<uint32_t>(cells_.size()));
    cells_.push_back(nullptr);
  }
  const uint32_t id = vacant_.back();
  cells_[id] = new ActorCell(*this, std::move(spec), id, node_.loop().environment().random());
  vacant_.pop_back();
  return *cells_[id];
}

void Directory::remove(ActorCell& cell, bool crashed) {
  ++version_;
  if (cell.id() == kUnlisted) return;
  cells_[cell.id()] = nullptr;
  vacant_.push_back(cell.id());
  for (auto at = names_.lower_bound({&cell, ""}); at != names_.end() && at->first == &cell;
       at = names_.erase(at)) {
    byName_.erase(at->second);
    if (crashed) failed_.insert(at->second);
  }
  if (crashed) reviewHealth();
}

void Directory::stopAll() {
  for (ActorCell* cell : cells_) {
    if (cell != nullptr) cell->stop();
  }
}

Status Directory::publish(std::string_view name, ActorCell& cell) {
  if (Status status = Target::checkName(name); !status) return status;
  if (name.starts_with(kBuiltinPrefix)) {
    return Error(ErrorCode::InvalidArgument, concat("cannot publish \"", name, "\": names that start with \"",
                                                    kBuiltinPrefix, "\" are reserved"));
  }
  if (cell.stopped())
    return Error(ErrorCode::InvalidArgument, concat("cannot publish \"", name, "\": it has been stopped"));
  if (!byName_.emplace(name, &cell).second) {
    return Error(ErrorCode::InvalidArgument, concat("cannot publish \"", name, "\": that name is taken"));
  }
  names_.emplace(&cell, name);
  if (failed_.erase(std::string(name)) != 0) reviewHealth();
  return {};
}

void Directory::unpublish(std::string_view name) {
  if (failed_.erase(std::string(name)) != 0) reviewHealth();
  const auto found = byName_.find(name);
  if (found == byName_.end()) return;
  names_.erase({found->second, found->first});
  byName_.erase(found);
  ++version_;
}

ActorCell* Directory::find(std::string_view name) const {
  const auto found = byName_.find(name);
  return found == byName_.end() ? nullptr : found->second;
}

ActorCell* Directory::findOrBuiltin(std::string_view name) const {
  ActorCell* cell = find(name);
  return cell == nullptr && findBuiltin_ ? findBuiltin_(name) : cell;
}

std::string_view Directory::nameOf(const ActorCell& cell) const {
  const auto found = names_.lower_bound({&cell, ""});
  return found != names_.end() && found->first == &cell ? found->second : std::string_view();
}

ActorCell* Directory::find(uint32_t id, uint64_t token) const {
  return id < cells_.size() && cells_[id] != nullptr && cells_[id]->token() == token ? cells_[id] : nullptr;
}

void Directory::setHealth(HealthReport health) {
  health_ = std::move(health);
  reviewHealth();
}

HealthReport Directory::health(const std::string& actor) const {
  if (node_.draining() && health_.state != Health::Draining) return {Health::Draining, ""};
  if (health_.state != Health::Serving) return health_;
  if (actor.empty() ? !failed_.empty() : failed_.contains(actor)) {
    return {Health::NotServing, concat("the actor \"", actor.empty() ? *failed_.begin() : actor,
                                       "\" has crashed, and will not be restarted")};
  }
  if (!actor.empty()) {
    const ActorCell* cell = find(actor);
    if (cell == nullptr) return {Health::NotServing, noActor(actor).message()};
    if (cell->restarting()) return {Health::NotServing, "the actor is waiting to be restarted"};
  }
  return health_;
}

Error noActor(std::string_view name) {
  if (name.empty())
    return {ErrorCode::Stale, "no such actor: it has been stopped, or the reference is not genuine"};
  return {ErrorCode::NotFound, concat("no actor is published as \"", printable(name), "\"")};
}

}  // namespace errand::detail
