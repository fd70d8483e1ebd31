#pragma once

#include <errand/rpc/references/hooks.h>
#include <errand/rpc/server/directory.h>

namespace errand::detail {

/// The actor's end of a caller's Channel. One that is bound to a promise is listed in the parent call until
/// that ends, and keeps the calls that come meanwhile.
class Binding final : public Counted, public Listed<Binding>, Job {
 public:
  enum class State : uint8_t { Bound, Promised, Elsewhere };

  Binding(std::string name, uint32_t actor, uint64_t token)
      : name_(std::move(name)), actor_(actor), token_(token) {}
  explicit Binding(FieldPath path) : state_(State::Promised), path_(std::move(path)) {}

  State state() const { return state_; }
  /// The peer's text, or empty if it named no actor.
  const std::string& name() const { return name_; }
  uint32_t actor() const { return actor_; }
  uint64_t token() const { return token_; }
  /// Only once bound. A name is looked up again whenever the directory changes, so it follows whatever is
  /// published under it.
  ActorCell* resolve(const Directory& directory) {
    if (resolved(directory) == nullptr) {
      cell_ = name_.empty() ? directory.find(actor_, token_) : directory.find(name_);
      version_ = directory.version();
    }
    return cell_;
  }
  /// What `resolve` last found, if that still holds, or null.
  ActorCell* resolved(const Directory& directory) const {
    return version_ == directory.version() ? cell_ : nullptr;
  }
  /// Why `resolve` found nothing.
  [[gnu::cold, gnu::noinline]] Error noActor() const;

  /// Keeps the promise with the parent's results, which are null if it failed.
  void keep(NodeCore& node, capnp::AnyPointer::Reader results);

  /// The calls, and apart from them the monitors, whose answers have not started to leave.
  Window window;
  Window monitors;
  /// Those of both that have not ended.
  List<IncomingCall> calls;
  SizeHint sizeHint;

 private:
  void run() override;

  State state_ = State::Bound;
  const std::string name_;
  const FieldPath path_;
  uint32_t actor_ = 0;
  uint64_t token_ = 0;
  ActorCell* cell_ = nullptr;
  uint64_t version_ = 0;
};

}  // namespace errand::detail
