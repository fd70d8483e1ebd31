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
  explicit Client(const PeerArguments& arguments);

  template <class Service>
  Ref<Service> service(const std::string& address, std::string_view name) {
    return node.connect<Service>(address + "/" + std::string(name));
  }

  Node node;
};

}  // namespace errand::cli
