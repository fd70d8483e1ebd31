#pragma once

#include <errand/builtin.errand.h>
#include <errand/rpc/builtin/builtins.h>

#include "commands.h"

namespace errand::cli {

/// Keeps the node's own limits from ending a wait before the user's timeout does. Zero changes nothing.
Options optionsFor(Duration timeout);

/// `ADDRESS/NAME`, or a printed reference.
inline AnyRef connectAny(Node& node, std::string_view reference) {
  return node.connect<builtin::Health>(reference);
}

/// A node that is set up as the flags say.
class Client {
 public:
  explicit Client(const PeerArguments& arguments);

  template <class Service>
  Ref<Service> service(const std::string& address, std::string_view name) {
    return node.connect<Service>(address + "/" + std::string(name));
  }

  Node node;
};

/// Says so if the error means that the peer has turned `option` off.
[[noreturn]] void raiseFromService(const Error& error, std::string_view option);

template <class Results>
Reply<Results> awaitService(PendingCall<Results> call, std::string_view option) {
  auto reply = call.wait();
  if (!reply) raiseFromService(reply.error(), option);
  return *std::move(reply);
}

}  // namespace errand::cli
