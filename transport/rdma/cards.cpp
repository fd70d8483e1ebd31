#include <errand/transport/rdma/cards.h>

#include <errand/transport/environment.h>

namespace errand::detail {

Result<std::vector<Route>> Cards::routes(const Address& local) {
  // This comes first, since libibverbs prints a warning if the limit is tiny.
  if (Status status = DeviceContext::checkBudget(budget()); !status) return status.error();
  auto found = router_.routes(local);
  if (!found) return found;
  Status unsuitable;
  std::erase_if(*found, [&](const Route& route) {
    Device& device = *route.device;
    const Status status = device.suitable ? *device.suitable : kind_.check(device);
    // A shortage may pass.
    if (status || status.error().code() != ErrorCode::Overloaded) device.suitable = status;
    if (!status) unsuitable = status.error().withContext(device.name);
    return !status;
  });
  if (!found->empty()) return found;
  return unsuitable.error();
}

Result<std::vector<Path>> Cards::paths(const Address& local, Bytes peerPorts, bool cautious) {
  const auto own = routes(local);
  if (!own) return own.error();
  if (!rotation_) rotation_ = static_cast<uint8_t>(loop_.environment().random());
  return rankPaths(*own, PortInfo::decode(peerPorts),
                   {loop_.options(), failures(), loop_.now(), *rotation_, cautious});
}

Result<std::shared_ptr<DeviceContext>> Cards::contextFor(const std::shared_ptr<Device>& device) {
  std::erase_if(contexts_, [](const auto& context) {
    return context->device().broken && context.use_count() == 1 && !context->hasSendQueues();
  });
  for (const auto& context : contexts_) {
    if (&context->device() == device.get()) return context;
  }
  auto context = DeviceContext::create(loop_, poller_, commons_->budget, device, kind_, tagUser_);
  if (!context) return context.error().withContext(device->name);
  return contexts_.emplace_back(*std::move(context));
}

void Cards::finishLingering() {
  for (const auto& context : contexts_) context->finishLingering();
}

}  // namespace errand::detail
