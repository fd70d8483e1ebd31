#include <errand/rpc/server/blank_call.h>

#include <errand/rpc/server/incoming_call.h>

namespace errand::detail {

BlankCall::~BlankCall() {
  if (blank_ == nullptr) return;
  poison(bytesOf(*blank_), false);
  std::destroy_at(blank_);
  BlockPool::deallocate(blank_);
}

IncomingCall* BlankCall::take(Scheduler& node) {
  if (blank_ == nullptr) [[unlikely]]
    return node.loop().blocks().make<IncomingCall>(node);
  poison(bytesOf(*blank_), false);
  return std::exchange(blank_, nullptr);
}

void BlankCall::give(IncomingCall* call) {
  Scheduler& node = call->scheduler();
  std::destroy_at(call);
  if (blank_ != nullptr) [[unlikely]]
    return node.loop().blocks().give(call, sizeof(IncomingCall));
  blank_ = std::construct_at(call, node);
  poison(bytesOf(*blank_), true);
}

}  // namespace errand::detail
