#include <errand/protocols/payload/gate.h>

namespace errand::detail {

std::shared_ptr<Gate> Gate::ofDevice(Loop& loop, DeviceKind& device) {
  auto gate = std::make_shared<Gate>(loop);
  gate->step_ = loop.service<Background>().await(
      *gate, {}, [&](const DeviceKind::Done& ready) { device.whenReady(ready); });
  gate->unheld_ = &device;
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
  if (status_) status_ = status;
  advance(status_ ? UINT64_MAX : readyBytes_);
}

Status Gate::hold() {
  if (unheld_ == nullptr) return {};
  auto held = std::exchange(unheld_, nullptr)->holdLaterWork();
  if (held) held_ = *held;
  return held.status();
}

void Gate::letGo() {
  if (!std::exchange(held_, nullptr)) return;
  readyBytes_ = 0;
  settle(Error(ErrorCode::Failed, "an earlier attempt to send the memory has let its stream go on"));
}

}  // namespace errand::detail
