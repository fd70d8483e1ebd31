#include <errand/builtin.errand.h>
#include <errand/rpc/builtin/builtins.h>

#include <algorithm>
#include <limits>

namespace errand::detail {
namespace {

class StatisticsService final : public builtin::StatisticsActor {
  using Wire = builtin::Statistics;

  /// Whatever the caller asks for.
  static constexpr uint32_t kMostRows = 100'000;

  Task<> read(ReadCall call) override {
    Statistics statistics = node().statistics();
    const size_t maxRows = std::min(call.params().getMaxRows(), kMostRows);
    keepBusiest(statistics.peers, maxRows, [](const PeerStatistics& peer) {
      return peer.incomingCalls + peer.outgoingCalls + peer.queuedCalls;
    });
    keepBusiest(statistics.actors, maxRows,
                [](const ActorStatistics& actor) { return actor.runningCalls + actor.waitingCalls; });

    auto to = call.results();
    to.setUptimeSeconds(seconds(statistics.uptime));
    write(statistics.gauges, to.initGauges());
    writeAll(statistics.refusals, to.initRefusals(statistics.refusals.size()));
    to.setHandlerExceptions(statistics.handlerExceptions);
    to.setActorRestarts(statistics.actorRestarts);
    writeAll(statistics.methods, to.initMethods(statistics.methods.size()));
    writeAll(statistics.peers, to.initPeers(statistics.peers.size()));
    writeAll(statistics.actors, to.initActors(statistics.actors.size()));
    return {};
  }

  Task<> calls(CallsCall call) override {
    const size_t maxCalls = std::min(call.params().getMaxCalls(), kMostRows);
    // One is this very call, and one shows that there are more.
    std::vector<CallInFlight> calls = node().callsInFlight(maxCalls + 2);
    std::erase_if(calls, [](const CallInFlight& each) {
      return each.side == CallSide::Served && each.actor == kStatisticsName &&
             each.waitsFor == CallWait::Handler;
    });
    call.results().setMore(calls.size() > maxCalls);
    calls.resize(std::min(calls.size(), maxCalls));
    writeAll(calls, call.results().initCalls(calls.size()));
    return {};
  }

  template <class Row, class Load>
  static void keepBusiest(std::vector<Row>& rows, size_t count, Load load) {
    std::stable_sort(rows.begin(), rows.end(), [&](const Row& a, const Row& b) { return load(a) > load(b); });
    rows.resize(std::min(rows.size(), count));
  }

  static double seconds(Duration time) {
    return time == kForever ? std::numeric_limits<double>::infinity()
                            : std::chrono::duration<double>(time).count();
  }

  template <class Rows, class List>
  static void writeAll(const Rows& rows, List to) {
    unsigned index = 0;
    for (const auto& row : rows) write(row, to[index++]);
  }

  static void write(const Gauges& gauges, Wire::Gauges::Builder to) {
    to.setConnections(gauges.connections);
    to.setActors(gauges.actors);
    to.setFailedActors(gauges.failedActors);
    to.setMemoryBytes(gauges.memoryBytes);
    to.setBufferBytes(gauges.bufferBytes);
    to.setQueuedCalls(gauges.queuedCalls);
    to.setOutgoingCalls(gauges.outgoingCalls);
    to.setIncomingCalls(gauges.incomingCalls);
    to.setOpenTransfers(gauges.openTransfers);
  }

  static void write(const std::pair<const ErrorCode, uint64_t>& errors, Wire::ErrorCount::Builder to) {
    to.setCode(std::string(toString(errors.first)));
    to.setCount(errors.second);
  }

  static void write(const Histogram::Bucket& bucket, Wire::Histogram::Bucket::Builder to) {
    to.setUpToSeconds(seconds(bucket.upTo));
    to.setCount(bucket.count);
  }

  static void write(const Histogram& histogram, Wire::Histogram::Builder to) {
    writeAll(histogram.buckets, to.initBuckets(histogram.buckets.size()));
    to.setSumSeconds(histogram.sum.count());
  }

  static void write(const MethodStatistics& method, Wire::Method::Builder to) {
    to.setSide(std::string(toString(method.side)));
    to.setInterfaceName(method.interfaceName);
    to.setMethodName(method.methodName);
    to.setCalls(method.calls);
    writeAll(method.errors, to.initErrors(method.errors.size()));
    write(method.latency, to.initLatency());
    write(method.mailboxTime, to.initMailboxTime());
  }

  static void write(const PeerStatistics& peer, Wire::Peer::Builder to) {
    to.setConnection(peer.connection);
    to.setPeer(peer.peer);
    to.setTransport(peer.transport);
    to.setReason(peer.reason);
    to.setCreditBytes(peer.creditBytes);
    to.setAvailableCreditBytes(peer.availableCreditBytes);
    to.setQueuedCalls(peer.queuedCalls);
    to.setOutgoingCalls(peer.outgoingCalls);
    to.setIncomingCalls(peer.incomingCalls);
    to.setQueuedMessages(peer.queuedMessages);
    to.setQueuedBytes(peer.queuedBytes);
    to.setOpenTransfers(peer.openTransfers);
    to.setMessagesSent(peer.messagesSent);
    to.setMessagesReceived(peer.messagesReceived);
    to.setShortBytesSent(peer.shortBytesSent);
    to.setBcopyBytesSent(peer.bcopyBytesSent);
    to.setZcopyBytesSent(peer.zcopyBytesSent);
    to.setRendezvousBytesSent(peer.rendezvousBytesSent);
    to.setEagerBytesReceived(peer.eagerBytesReceived);
    to.setRendezvousBytesReceived(peer.rendezvousBytesReceived);
  }

  static void write(const ActorStatistics& actor, Wire::Actor::Builder to) {
    to.setName(actor.name);
    to.setWaitingCalls(actor.waitingCalls);
    to.setRunningCalls(actor.runningCalls);
    to.setMailboxBytes(actor.mailboxBytes);
  }

  static void write(const CallInFlight& call, Wire::Call::Builder to) {
    to.setSide(std::string(toString(call.side)));
    to.setInterfaceName(call.interfaceName);
    to.setMethodName(call.methodName);
    to.setActor(call.actor);
    to.setPeer(call.peer);
    to.setAgeSeconds(seconds(call.age));
    to.setRemainingSeconds(seconds(call.remaining));
    to.setWaitsFor(std::string(toString(call.waitsFor)));
    to.setDetail(call.detail);
    to.setTraceId(call.traceId);
  }
};

}  // namespace

std::unique_ptr<Actor> makeStatisticsService(Builtins&) { return std::make_unique<StatisticsService>(); }

}  // namespace errand::detail
