#include <errand/rpc/client/spare_calls.h>

#include <errand/rpc/client/outgoing_call.h>

namespace errand::detail {
namespace {

// Every use of a call starts with this part. The leak checker must see the rest.
void guardSpare(const Operation& call, bool on) { poison(bytesOf(call), on); }

void discard(OutgoingCall& call) {
  std::destroy_at(&call);
  BlockPool::deallocate(&call);
}

}  // namespace

SpareCalls::~SpareCalls() {
  while (OutgoingCall* call = take()) discard(*call);
}

OutgoingCall& SpareCalls::revive(Link& link) {
  --count_;
  auto& call = static_cast<OutgoingCall&>(link);
  guardSpare(call, false);
  return call;
}

OutgoingCall* SpareCalls::take() {
  Link* link = shelf_.take();
  return link != nullptr ? &revive(*link) : nullptr;
}

void SpareCalls::give(OutgoingCall& call) {
  ++count_;
  shelf_.give(&call);
  guardSpare(call, true);
}

void SpareCalls::trim() {
  shelf_.trim([this](Link* link) { discard(revive(*link)); });
}

}  // namespace errand::detail
