#include "run.h"

namespace workload {

using namespace errand;

std::string hostName(size_t host) { return concat("host", host); }

Machine::Machine(Run& owner, size_t index, uint64_t number)
    : run(owner),
      host(index),
      boot(number),
      node(std::make_unique<Node>(run.optionsOf(host), run.simulation().environment(hostName(host)))),
      worker(std::make_unique<Worker>(run.optionsOf(host), run.simulation().environment(hostName(host)))) {
  worker->listen("*:7001");
  node->listen("*:7000");
  run.hosts_[host].machine = this;
}

Machine::~Machine() {
  leaving = true;
  run.hosts_[host].machine = nullptr;
  if (node) count(node->counters());
  node.reset();
  count(worker->counters());
  worker.reset();
  while (!owed_.empty()) owed_.extract(owed_.begin()).mapped()();
  states_.clear();
  while (!order_.empty()) order_.pop_back();
}

void Machine::after(Duration wait, std::function<void()> action) {
  run.simulation().after(wait, [weak = weak_from_this(), action = std::move(action)] {
    if (!weak.expired()) action();
  });
}

void Machine::later(Duration wait, std::function<void()> action) {
  owed_[++lastOwed_] = std::move(action);
  after(wait, [this, number = lastOwed_] { owed_.extract(number).mapped()(); });
}

void Machine::count(const Counters& counters) {
  run.require(counters.callbackExceptions == 0, "an exception escaped from a callback");
  const std::string link = run.settings().simulation.rdma ? " with RDMA" : " on streams";
  run.cover("short" + link, counters.shortMessages);
  run.cover("bcopy" + link, counters.bcopyMessages);
  run.cover("zcopy" + link, counters.zcopyMessages);
  run.cover("fragments" + link, counters.fragmentedMessages);
  run.cover("rendezvous" + link, counters.rendezvousMessages);
  run.cover("native remote operation", counters.remoteOpsNative);
  run.cover("remote operation by message", counters.remoteOpsByMessage);
  run.cover("chunks placed", counters.bytesPlaced);
  run.cover("chunks staged", counters.bytesStaged);
  run.cover("buffers borrowed", counters.bytesBorrowed);
}

}  // namespace workload
