#include <errand/protocols/payload/gate.h>

namespace errand::detail {

std::shared_ptr<Gate> Gate::ofDevice(Loop& loop, DeviceKind& device) {
  auto gate = std::make_shared<Gate>(loop);
  gate->step_ = loop.service<Background>().await(
      *gate, {}, [&](const DeviceKind::Done& ready) { gate->held_ = device.beginTransfer(ready); });
  if (gate->step_.running()) return gate;
  gate->unlink();
  gate->run();
  return gate;
}

void Gate::watch(Watch& watch, Job& job) {
  watch.job = &job;
  if (!watch.linked()) watches_.pushBack(watch);
}

void Gate::advance(uint64_t readyBytes) {
  readyBytes_ = readyBytes;
  for (const Watch& watch : watches_) loop_.atTurnEnd(*watch.job);
}

void Gate::settle(const Status& status) {
  status_ = status;
  advance(status ? UINT64_MAX : readyBytes_);
}

}  // namespace errand::detail
