#include "peer/client.h"

#include "node_options.h"
#include "text.h"

namespace errand::cli {
namespace {

class AddMetadata final : public Interceptor {
 public:
  explicit AddMetadata(Assignments entries) : entries_(std::move(entries)) {}

  Status beforeSend(CallInfo& info) override {
    for (const auto& [key, value] : entries_) info.metadata.set(key, value);
    return {};
  }

 private:
  const Assignments entries_;
};

}  // namespace

Options optionsFor(Duration timeout) {
  Options options;
  if (timeout == Duration(0)) return nodeOptions();
  options.connectTimeout = std::clamp<Duration>(timeout, options.connectTimeout, std::chrono::hours(24));
  options.peerTimeout = std::max<Duration>(timeout, options.peerTimeout);
  // The flag wins over ERRAND_CALL_TIMEOUT.
  options = nodeOptions(options);
  options.callTimeout = timeout;
  return options;
}

Client::Client(const PeerArguments& arguments, bool hasSchema) : node(optionsFor(arguments.timeout)) {
  if (!hasSchema && speaksCapnp(arguments.target)) {
    throw Exception(
        ErrorCode::InvalidArgument,
        "Cap'n Proto RPC has no built-in services, so only `ping` and `call --schema FILE` work on it");
  }
  if (!arguments.metadata.empty()) node.intercept(std::make_shared<AddMetadata>(arguments.metadata));
}

}  // namespace errand::cli
