#include <errand/transport/rdma/rdma_transport.h>

#include <errand/transport/base/text.h>
#include <errand/transport/rdma/rdma_link.h>

#include <algorithm>

namespace errand::detail {
namespace {

class RdmaTransport final : public Transport {
 public:
  RdmaTransport(Loop& loop, Poller& poller, std::shared_ptr<PinBudget> budget, const DataPathKind& kind)
      : loop_(loop), poller_(poller), budget_(std::move(budget)), kind_(kind), router_(loop.options()) {}

  std::string_view name() const override { return kind_.name; }

  Result<std::string> probe() override {
    const auto found = routes({});
    if (!found) return found.error();
    std::string text;
    for (const Route& route : *found) text += concat(text.empty() ? "" : ", ", route.describe());
    text += concat("; pinning under ", budget_->description());
    std::vector<const Device*> described;
    for (const Route& route : *found) {
      if (kind_.describe == nullptr || std::ranges::count(described, route.device.get()) > 0) continue;
      described.push_back(route.device.get());
      text += concat("; ", route.device->name, " has ", kind_.describe(*route.device, loop_.options()));
    }
    return text;
  }

  Result<std::unique_ptr<Link>> createLink(const LinkRequest& request) override {
    if (kind_.checkRequest != nullptr) {
      if (Status status = kind_.checkRequest(loop_.options(), request); !status) return status.error();
    }
    const auto found = routes(request.local);
    if (!found) return found.error();
    const Route& route = found->front();
    auto context = contextFor(route.device);
    if (!context) return context.error().withContext(route.device->name);
    auto sendQueue = (*context)->createSendQueue(route);
    if (!sendQueue) return sendQueue.error().withContext(route.device->name);
    return (*context)->path().createLink(*context, *std::move(sendQueue), route);
  }

  void offloadTags(TagUser& user) override { tagUser_ = &user; }

  void shutDown() override {
    for (const auto& context : contexts_) context->finishLingering();
  }

 private:
  Result<std::vector<Route>> routes(const Address& local) {
    // This comes first, since libibverbs prints a warning if the limit is tiny.
    if (Status status = DeviceContext::checkBudget(*budget_); !status) return status.error();
    auto found = router_.routes(local);
    if (!found) return found;
    Status unsuitable;
    std::erase_if(*found, [&](const Route& route) {
      const Status status = route.device->suitable ? Status() : kind_.check(*route.device);
      route.device->suitable = status.ok();
      if (!status) unsuitable = status.error().withContext(route.device->name);
      return !status;
    });
    if (found->empty()) return unsuitable.error();
    return found;
  }

  Result<std::shared_ptr<DeviceContext>> contextFor(const std::shared_ptr<Device>& device) {
    std::erase_if(contexts_, [](const auto& context) {
      return context->device().broken && context.use_count() == 1 && !context->hasSendQueues();
    });
    for (const auto& context : contexts_) {
      if (&context->device() == device.get()) return context;
    }
    auto context = DeviceContext::create(loop_, poller_, *budget_, device, kind_, tagUser_);
    if (context) contexts_.push_back(*context);
    return context;
  }

  Loop& loop_;
  Poller& poller_;
  const std::shared_ptr<PinBudget> budget_;
  const DataPathKind kind_;
  Router router_;
  TagUser* tagUser_ = nullptr;
  std::vector<std::shared_ptr<DeviceContext>> contexts_;
};

}  // namespace

std::unique_ptr<Transport> makeRdmaTransport(Loop& loop, Poller& poller, std::shared_ptr<PinBudget> budget,
                                             const DataPathKind& kind) {
  return std::make_unique<RdmaTransport>(loop, poller, std::move(budget), kind);
}

}  // namespace errand::detail
