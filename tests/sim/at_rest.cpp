// Credit shows in no public gauge, so this alone looks inside.
#include "activity.h"

#include <errand/protocols/worker/worker_core.h>
#include <errand/rpc/core/node_core.h>

namespace workload {

using namespace errand;
using namespace errand::detail;

namespace {

/// Credit is returned lazily, so what the senders lack must be just what the receivers are ready to repay.
struct Credit {
  uint64_t spentUnits = 0;
  uint64_t owedUnits = 0;
};

void checkConnections(Run& run, const std::string& name, Engine& engine, Credit& credit) {
  for (const auto& connection : engine.connections()) {
    const std::string whose = concat(name, "'s connection with ", connection->peerName());
    run.require(connection->state() == Connection::State::Open, whose + " is neither open nor closed");
    const Outbox& outbox = connection->outbox();
    run.require(outbox.idle() && outbox.queuedMessages() == 0 && outbox.queuedBytes() == 0,
                whose + " still has messages to send");
    run.require(connection->inbox().openReceives() == 0 && !connection->inbox().receiving(),
                whose + " still has messages to receive");
    const Receipts& receipts = connection->receipts();
    run.require(receipts.outstandingUnits() == receipts.ack().creditUnits,
                whose + " holds credit for nothing");
    credit.owedUnits += receipts.outstandingUnits();
    credit.spentUnits +=
        connection->peer().creditBytes / wire::kCreditUnitBytes - outbox.credit().availableUnits();
  }
}

}  // namespace

void checkAtRest(Run& run) {
  Credit credit;
  for (size_t host = 0; host < run.hosts(); ++host) {
    Node& node = *run.machine(host)->node;
    const Gauges gauges = node.gauges();
    const Worker& worker = *run.machine(host)->worker;
    const WorkerGauges messaging = worker.gauges();
    for (const auto& [name, value] : {std::pair{"bufferBytes", gauges.bufferBytes},
                                      {"queuedCalls", gauges.queuedCalls},
                                      {"outgoingCalls", gauges.outgoingCalls},
                                      {"incomingCalls", gauges.incomingCalls},
                                      {"openTransfers", gauges.openTransfers},
                                      {"its worker's bufferBytes", messaging.bufferBytes},
                                      {"its worker's operations", messaging.operations},
                                      {"its worker's openSends", messaging.openSends},
                                      {"its worker's waitingReceives", messaging.waitingReceives},
                                      {"its worker's keptMessages", messaging.keptMessages},
                                      {"its worker's exposedRegions", messaging.exposedRegions},
                                      {"its worker's openRemoteOps", messaging.openRemoteOps},
                                      {"its worker's grantsGiven", messaging.grantsGiven},
                                      {"its worker's grantsHeld", messaging.grantsHeld},
                                      {"its worker's keptBytes", messaging.keptBytes}}) {
      run.require(value == 0, concat(hostName(host), " rests with ", name, " at ", value));
    }
    auto& core = static_cast<NodeCore&>(schedulerOf(node));
    run.require(core.callsUnderWay() == 0, concat(hostName(host), " rests with calls under way"));
    checkConnections(run, hostName(host), core.engine(), credit);
    checkConnections(run, hostName(host), WorkerCore::of(worker).engine(), credit);
  }
  run.require(
      credit.spentUnits == credit.owedUnits,
      concat("senders lack ", credit.spentUnits, " units of credit, but are owed ", credit.owedUnits));
}

}  // namespace workload
