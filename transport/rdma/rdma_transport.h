#pragma once

#include <errand/transport/rdma/pin_budget.h>
#include <errand/transport/transport.h>

namespace errand::detail {

class Loop;
class Poller;
struct DataPathKind;

/// A transport over one kind of data path. It touches no device until a link or a probe is asked of it. All
/// those of a node share one budget.
std::unique_ptr<Transport> makeRdmaTransport(Loop& loop, Poller& poller, std::shared_ptr<PinBudget> budget,
                                             const DataPathKind& kind);

}  // namespace errand::detail
