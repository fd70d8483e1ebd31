#include <errand/transport/assembly/transports.h>

#include <errand/transport/base/transport_names.h>
#include <errand/transport/local/local_link.h>
#include <errand/transport/memory/buffer_pool.h>
#include <errand/transport/tcp/stream_link.h>

#include <algorithm>

namespace errand::detail {
namespace {

bool isWithheld(std::string_view name, const Options& options) {
  return isRdmaTransport(name) && !options.tls.empty() && !options.allowPlaintextRdma;
}

}  // namespace

Transports::Transports(Loop& loop)
    : loop_(loop), streams_(std::make_unique<StreamPoller>(loop)), upgrades_(loop.environment().start(loop)) {
  for (std::string& name : transportNames(loop.options().transports)) {
    const auto named = [&](const auto& transport) { return transport->name() == name; };
    const bool present =
        name == kStreamTransportName || std::any_of(upgrades_.begin(), upgrades_.end(), named);
    if (present && isWithheld(name, loop.options())) {
      withheld_.push_back(std::move(name));
      continue;
    }
    if (present && std::count(enabled_.begin(), enabled_.end(), name) == 0)
      enabled_.push_back(std::move(name));
  }
}

Transports::~Transports() = default;

Result<std::unique_ptr<Link>> Transports::linkOver(std::unique_ptr<ByteStream> stream) {
  auto link = std::make_unique<StreamLink>(*streams_, std::move(stream));
  if (Status status = link->start(); !status) return status.error();
  return std::unique_ptr<Link>(std::move(link));
}

std::unique_ptr<Link> Transports::linkToSelf() { return makeLocalLink(loop_); }

Transport* Transports::find(std::string_view name) const {
  if (std::count(enabled_.begin(), enabled_.end(), name) == 0) return nullptr;
  for (const auto& transport : upgrades_) {
    if (transport->name() == name) return transport.get();
  }
  return nullptr;
}

void Transports::shutDown() {
  for (const auto& transport : upgrades_) transport->shutDown();
}

std::vector<TransportInfo> Transports::describe() const {
  const auto wanted = transportNames(loop_.options().transports);
  const auto probe = [&](const std::string& name) -> Result<std::string> {
    if (std::count(wanted.begin(), wanted.end(), name) == 0) {
      return Error(ErrorCode::Failed,
                   concat("left out by the transports option (", loop_.options().transports, ")"));
    }
    if (std::count(withheld_.begin(), withheld_.end(), name) != 0)
      return Error(ErrorCode::PermissionDenied, std::string(kWhyWithheld));
    if (name == kStreamTransportName) return std::string("IPv4, IPv6 and Unix sockets");
    if (Transport* transport = find(name)) return transport->probe();
    return Error(ErrorCode::Unimplemented, "not in this build");
  };
  std::vector<TransportInfo> rows;
  for (const std::string& name : splitList(kTransportNames)) {
    const auto result = probe(name);
    rows.push_back({name, result.ok(), result ? *result : result.error().message()});
  }
  return rows;
}

}  // namespace errand::detail
