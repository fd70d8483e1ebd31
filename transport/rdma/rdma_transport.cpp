#include <errand/transport/rdma/rdma_transport.h>

#include <errand/transport/base/text.h>
#include <errand/transport/rdma/cards.h>
#include <errand/transport/rdma/rdma_link.h>

#include <algorithm>

namespace errand::detail {
namespace {

// After this many paths have failed in one handshake, the one that carries the stream is the next.
constexpr size_t kFailuresBeforeCaution = 2;

class RdmaTransport final : public Transport {
 public:
  RdmaTransport(Loop& loop, Poller& poller, std::shared_ptr<RdmaCommons> commons, const DataPathKind& kind)
      : loop_(loop), kind_(kind), cards_(loop, poller, std::move(commons), kind) {}

  std::string_view name() const override { return kind_.name; }

  Result<std::string> probe() override {
    const auto found = cards_.routes({});
    if (!found) return found.error();
    std::string text;
    for (const Route& route : *found) text += concat(text.empty() ? "" : ", ", route.describe());
    text += concat("; pinning under ", cards_.budget().description());
    std::vector<const Device*> described;
    for (const Route& route : *found) {
      if (kind_.describe == nullptr || std::ranges::count(described, route.device.get()) > 0) continue;
      described.push_back(route.device.get());
      text += concat("; ", route.device->name, " has ", kind_.describe(*route.device, loop_.options()));
    }
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) text += "; fork is unsafe without RDMAV_FORK_SAFE=1";
    return text;
  }

  Result<ByteVector> ports(const LinkRequest& request) override {
    if (Status status = check(request); !status) return status.error();
    const auto found = cards_.routes(request.local);
    if (!found) return found.error();
    return PortInfo::encode(*found);
  }

  Result<std::unique_ptr<Link>> createLink(const LinkRequest& request) override {
    if (Status status = check(request); !status) return status.error();
    const auto path = pathFor(request);
    if (!path) return path.error();
    auto context = cards_.contextFor(path->route.device);
    if (!context) return context.error();
    auto sendQueue = (*context)->createSendQueue(path->route);
    if (!sendQueue) return sendQueue.error().withContext(path->route.device->name);
    return (*context)->path().createLink({*context, *std::move(sendQueue), *path, request, cards_});
  }

  void offloadTags(TagUser& user) override { cards_.offloadTags(user); }
  void shutDown() override { cards_.finishLingering(); }

 private:
  Status check(const LinkRequest& request) const {
    return kind_.checkRequest != nullptr ? kind_.checkRequest(loop_.options(), request) : Status();
  }

  Result<Path> pathFor(const LinkRequest& request) {
    if (request.dialling && !request.ports.empty()) {
      const auto paths =
          cards_.paths(request.local, request.ports, request.failedPaths >= kFailuresBeforeCaution);
      if (!paths) return paths.error();
      return paths->front();
    }
    const auto routes = cards_.routes(request.local);
    if (!routes) return routes.error();
    if (request.ports.empty()) return Path{routes->front()};
    return Path::decode(request.ports, *routes);
  }

  Loop& loop_;
  const DataPathKind kind_;
  Cards cards_;
};

}  // namespace

void addRdmaTransports(Loop& loop, Poller& poller, std::initializer_list<const DataPathKind*> kinds,
                       std::vector<std::unique_ptr<Transport>>& transports) {
  const auto commons = std::make_shared<RdmaCommons>(loop.options());
  for (const DataPathKind* kind : kinds)
    transports.push_back(std::make_unique<RdmaTransport>(loop, poller, commons, *kind));
}

}  // namespace errand::detail
