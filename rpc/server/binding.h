#pragma once

#include <errand/rpc/core/window.h>
#include <errand/rpc/message/built_message.h>
#include <errand/rpc/server/directory.h>

namespace errand::detail {

/// The actor's end of a caller's Channel.
class Binding final : public Counted {
 public:
  Binding(std::string name, uint32_t actor, uint64_t token)
      : name_(std::move(name)), actor_(actor), token_(token) {}

  /// A name is looked up again whenever the directory changes, so it follows whatever is published under it.
  ActorCell* resolve(const Directory& directory) {
    if (cell_ == nullptr || version_ != directory.version()) [[unlikely]] {
      cell_ = name_.empty() ? directory.find(actor_, token_) : directory.find(name_);
      version_ = directory.version();
    }
    return cell_;
  }
  const std::string& name() const { return name_; }

  /// The calls whose answers have not started to leave.
  Window window;
  /// Those of them that have not ended.
  List<IncomingCall, Binding> calls;
  SizeHint sizeHint;

 private:
  const std::string name_;
  const uint32_t actor_;
  const uint64_t token_;
  ActorCell* cell_ = nullptr;
  uint64_t version_ = 0;
};

}  // namespace errand::detail
