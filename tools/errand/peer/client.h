#pragma once

#include <errand/builtin.errand.h>
#include <errand/rpc/dynamic.h>

#include "commands.h"

namespace errand::cli {

/// Keeps the node's own limits from ending a wait before the user's timeout does. Zero changes nothing.
Options optionsFor(Duration timeout);

/// A node that is set up as the flags say.
class Client {
 public:
  /// Only a call with its own schema can be made to a stock peer, which has no built-in services.
  explicit Client(const PeerArguments& arguments, bool hasSchema = false);

  template <class Service>
  Ref<Service> service(const std::string& address, std::string_view name) {
    return node.connect<Service>(address + "/" + std::string(name));
  }

  Node node;
};

}  // namespace errand::cli
