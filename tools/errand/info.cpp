#include <errand/rpc/node.h>

#include <cstdio>

#include "commands.h"
#include "node_options.h"

namespace errand::cli {

void info() {
  // First, since one may be why the node does not start.
  for (const UnknownVariable& variable : unknownVariables())
    printf("Unknown variable: %s\n", variable.describe().c_str());
  const Node node(nodeOptions());
  puts("Transports:");
  for (const TransportInfo& transport : node.transports()) {
    printf("  %-7s %-9s %s\n", transport.name.c_str(), transport.usable ? "usable" : "unusable",
           transport.detail.c_str());
  }

  puts("\nOptions (ERRAND_CALL_TIMEOUT sets callTimeout, and so on):");
  const auto defaults = Options{.readEnvironment = false}.effective()->describe();
  const auto effective = node.options().describe();
  for (size_t i = 0; i < effective.size(); ++i) {
    const auto& [name, value] = effective[i];
    const std::string note = value == defaults[i].second ? "" : " (default " + defaults[i].second + ")";
    printf("  %-24s %s%s\n", name.c_str(), value.c_str(), note.c_str());
  }
}

}  // namespace errand::cli
