// `errand top` and `errand calls`.
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "json/results.h"
#include "peer/client.h"
#include "table.h"
#include "text.h"

namespace errand::cli {
namespace {

using Wire = builtin::Statistics;

constexpr std::string_view kStatisticsName = "errand.statistics";

template <class Results>
Reply<Results> awaitStatistics(PendingCall<Results> call) {
  auto reply = call.wait();
  if (!reply && reply.error().code() == ErrorCode::NotFound &&
      reply.error().delivery() == Delivery::NotDelivered)
    throw Exception(reply.error().withContext("the node's option `remoteStatistics` is off"));
  return *std::move(reply);
}

void printAsJson(const capnp::DynamicStruct::Reader& results) {
  printJson(resultsToJson(results, {.wideNumbers = true}));
}

Duration fromSeconds(double seconds) {
  constexpr double kLongest = 1e9;
  return seconds < kLongest ? Duration(std::llround(std::max(seconds, -kLongest) * 1e9)) : kForever;
}

std::string formatSeconds(double seconds) { return formatDuration(fromSeconds(seconds)); }

std::string counted(uint64_t count, std::string_view noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

template <class Row>
std::string methodOf(Row row) {
  return concat(row.getInterfaceName().cStr(), ".", row.getMethodName().cStr());
}

uint64_t growth(uint64_t now, uint64_t before) { return now - std::min(now, before); }

uint64_t totalOf(capnp::List<Wire::ErrorCount>::Reader errors) {
  uint64_t total = 0;
  for (const auto error : errors) total += error.getCount();
  return total;
}

std::string listOf(capnp::List<Wire::ErrorCount>::Reader errors) {
  std::string text;
  for (const auto error : errors)
    text += concat(text.empty() ? "" : ", ", error.getCode().cStr(), " ", error.getCount());
  return text;
}

/// Of the calls that ended between the two. Empty if there were none.
std::string quantileOf(Wire::Histogram::Reader now, Wire::Histogram::Reader before, double fraction) {
  Histogram recent;
  const auto buckets = now.getBuckets(), earlier = before.getBuckets();
  for (unsigned i = 0; i < buckets.size(); ++i) {
    recent.buckets.push_back({fromSeconds(std::abs(buckets[i].getUpToSeconds())),
                              growth(buckets[i].getCount(), i < earlier.size() ? earlier[i].getCount() : 0)});
  }
  return recent.count() == 0 ? "" : formatDuration(recent.quantile(fraction));
}

/// What `top` shows. Rates and times are of the span between two snapshots.
class Screen {
 public:
  Screen(Wire::Snapshot::Reader now, Wire::Snapshot::Reader before)
      : now_(now),
        before_(before.getUptimeSeconds() < now.getUptimeSeconds() ? before : Wire::Snapshot::Reader()) {}

  std::string text(const std::string& address, size_t maxLines) const {
    const auto gauges = now_.getGauges();
    std::string text = concat(
        printable(address), " up ", formatSeconds(std::ceil(now_.getUptimeSeconds())), ": ",
        counted(gauges.getConnections(), "connection"), ", ", counted(gauges.getActors(), "actor"), ", ",
        formatBytes(gauges.getBufferBytes()), " in buffers\ncalls: ", gauges.getIncomingCalls(),
        " incoming, ", gauges.getOutgoingCalls(), " outgoing, ", gauges.getQueuedCalls(), " queued; ",
        totalOf(now_.getRefusals()), " refused, ", now_.getHandlerExceptions(), " exceptions, ",
        now_.getActorRestarts(), " restarts",
        gauges.getFailedActors() > 0 ? concat(", ", gauges.getFailedActors(), " actors failed") : "", "\n");
    const Table tables[] = {methods(), actors(), peers()};
    // Each takes up to three lines besides its rows, and the screen's own are three.
    size_t rows = std::max<size_t>(maxLines, 15) - 12;
    for (size_t i = 0; i < std::size(tables); ++i) {
      size_t reserved = 0;
      for (size_t later = i + 1; later < std::size(tables); ++later)
        reserved += std::min(tables[later].size(), rows / 3);
      const size_t shown = std::min(tables[i].size(), rows - reserved);
      if (tables[i].size() > 0) text += "\n" + tables[i].text(shown);
      rows -= shown;
    }
    return text;
  }

 private:
  uint64_t perSecond(uint64_t now, uint64_t before) const {
    const double rate =
        static_cast<double>(growth(now, before)) / (now_.getUptimeSeconds() - before_.getUptimeSeconds());
    return rate > 0 && rate < 1e18 ? std::llround(rate) : 0;
  }

  Table methods() const {
    const auto keyOf = [](Wire::Method::Reader method) { return methodOf(method) + method.getSide().cStr(); };
    std::map<std::string, Wire::Method::Reader> earlier;
    for (const auto method : before_.getMethods()) earlier[keyOf(method)] = method;
    std::multimap<uint64_t, Wire::Method::Reader, std::greater<>> busiest;
    for (const auto method : now_.getMethods())
      busiest.emplace(growth(method.getCalls(), earlier[keyOf(method)].getCalls()), method);

    Table table({"METHOD", "SIDE", ">CALLS", ">CALLS/S", ">P50", ">P99", ">MAILBOX P99", "ERRORS"});
    for (const auto& [recent, method] : busiest) {
      const auto old = earlier[keyOf(method)];
      table.add({methodOf(method), method.getSide(), std::to_string(method.getCalls()),
                 std::to_string(perSecond(recent, 0)), quantileOf(method.getLatency(), old.getLatency(), 0.5),
                 quantileOf(method.getLatency(), old.getLatency(), 0.99),
                 quantileOf(method.getMailboxTime(), old.getMailboxTime(), 0.99),
                 listOf(method.getErrors())});
    }
    return table;
  }

  Table actors() const {
    Table table({"ACTOR", ">RUNNING", ">WAITING", ">MAILBOX"});
    for (const auto actor : now_.getActors()) {
      table.add({actor.getName(), std::to_string(actor.getRunningCalls()),
                 std::to_string(actor.getWaitingCalls()), formatBytes(actor.getMailboxBytes())});
    }
    return table;
  }

  Table peers() const {
    std::map<uint64_t, Wire::Peer::Reader> earlier;
    for (const auto peer : before_.getPeers()) earlier[peer.getConnection()] = peer;
    const auto eagerSent = [](Wire::Peer::Reader peer) {
      return peer.getShortBytesSent() + peer.getBcopyBytesSent() + peer.getZcopyBytesSent();
    };
    Table table({"PEER", "VIA", ">IN", ">OUT", ">QUEUED", ">UNSENT", ">CREDIT", ">EAGER TX/S", ">RNDV TX/S",
                 ">EAGER RX/S", ">RNDV RX/S", "REASON"});
    for (const auto peer : now_.getPeers()) {
      const auto old = earlier[peer.getConnection()];
      table.add({peer.getPeer(), peer.getTransport(), std::to_string(peer.getIncomingCalls()),
                 std::to_string(peer.getOutgoingCalls()), std::to_string(peer.getQueuedCalls()),
                 formatBytes(peer.getQueuedBytes()), formatBytes(peer.getAvailableCreditBytes()),
                 formatBytes(perSecond(eagerSent(peer), eagerSent(old))),
                 formatBytes(perSecond(peer.getRendezvousBytesSent(), old.getRendezvousBytesSent())),
                 formatBytes(perSecond(peer.getEagerBytesReceived(), old.getEagerBytesReceived())),
                 formatBytes(perSecond(peer.getRendezvousBytesReceived(), old.getRendezvousBytesReceived())),
                 peer.getReason()});
    }
    return table;
  }

  const Wire::Snapshot::Reader now_;
  const Wire::Snapshot::Reader before_;
};

}  // namespace

void top(const TopArguments& arguments) {
  Client client(arguments);
  const auto service = client.service<Wire>(arguments.target, kStatisticsName);
  const bool live = !arguments.json && isatty(STDOUT_FILENO) != 0;
  const uint64_t count = arguments.count > 0 ? arguments.count : live ? UINT64_MAX : 1;
  auto before = std::make_unique<capnp::MallocMessageBuilder>();
  for (uint64_t number = 0; number < count; ++number) {
    if (number > 0) client.node.sleep(arguments.interval).wait().value();
    // A copy can be read any number of times.
    auto now = std::make_unique<capnp::MallocMessageBuilder>();
    now->setRoot(Wire::Snapshot::Reader(awaitStatistics(service.readRequest().send())));
    const auto snapshot = now->getRoot<Wire::Snapshot>().asReader();
    const Screen screen(snapshot, before->getRoot<Wire::Snapshot>());
    if (arguments.json) {
      printAsJson(snapshot);
    } else if (winsize window{}; live) {
      const bool sized = ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > 0;
      // Clears the screen, and keeps long lines from wrapping.
      printf("\033[H\033[2J\033[?7l%s\033[?7h",
             screen.text(arguments.target, sized ? window.ws_row : 24).c_str());
      fflush(stdout);
    } else {
      printf("%s%s", number > 0 ? "\n" : "", screen.text(arguments.target, SIZE_MAX).c_str());
    }
    before = std::move(now);
  }
}

void calls(const CallsArguments& arguments) {
  Client client(arguments);
  auto request = client.service<Wire>(arguments.target, kStatisticsName).callsRequest();
  request.setMaxCalls(static_cast<uint32_t>(arguments.count));
  const auto reply = awaitStatistics(request.send());
  if (arguments.json) return printAsJson(Wire::CallsResults::Reader(reply));
  Table table({">AGE", ">LEFT", "SIDE", "METHOD", "ACTOR", "PEER", "TRACE", "WAITS FOR"});
  for (const auto call : reply.getCalls()) {
    table.add({formatSeconds(call.getAgeSeconds()), formatSeconds(call.getRemainingSeconds()), call.getSide(),
               methodOf(call), call.getActor(), call.getPeer(), call.getTraceId(),
               concat(call.getWaitsFor().cStr(), call.getDetail().size() > 0 ? ": " : "",
                      call.getDetail().cStr())});
  }
  fputs(table.size() > 0 ? table.text().c_str() : "no calls in flight\n", stdout);
  if (reply.getMore()) puts("and more; raise --count to see them");
}

}  // namespace errand::cli
