#pragma once

#include <errand/transport/transport.h>

namespace errand::detail {

class Loop;
class Poller;
struct DataPathKind;

/// Adds a transport for each kind of data path. They touch no device until a link or a probe is asked of
/// them, and share one budget for pinning and one record of failed paths.
void addRdmaTransports(Loop& loop, Poller& poller, std::initializer_list<const DataPathKind*> kinds,
                       std::vector<std::unique_ptr<Transport>>& transports);

}  // namespace errand::detail
