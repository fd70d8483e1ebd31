#include <errand/rpc/driver.h>

#include <errand/protocols/worker/worker_core.h>
#include <errand/rpc/core/node_core.h>

namespace errand::detail {
namespace {

bool armForHost(NodeCore& core) { return core.loop().arm(); }
bool armForHost(WorkerCore& core) { return core.arm(); }

template <class Core>
[[gnu::hot]] void serveHost(Counted& counted) {
  const Rc<Core> core(&static_cast<Core&>(counted));
  core->progress();
  if (!core->finished() && !armForHost(*core)) core->loop().askDriverAgain();
}

}  // namespace

template <class Core>
Driver::Driver(Core& core, const char* ifTaken, std::function<void()> again)
    : core_(&core),
      loop_(core.loop()),
      service_(serveHost<Core>),
      finished_([](Counted& counted) { return static_cast<Core&>(counted).finished(); }) {
  if (loop_.hasDriver()) raiseMisuse(ifTaken);
  loop_.setDriver(std::move(again));
}

Driver::Driver(Node& node, std::function<void()> again)
    : Driver(coreOf(node), "the node has a driver already", std::move(again)) {}

Driver::Driver(Worker& worker, std::function<void()> again)
    : Driver(WorkerCore::of(worker), "the worker has a driver already", std::move(again)) {}

Driver::~Driver() { loop_.setDriver({}); }

int Driver::descriptor() const { return loop_.environment().descriptor(); }

}  // namespace errand::detail
