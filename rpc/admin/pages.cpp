#include <errand/rpc/admin/pages.h>

#include <errand/config/admin_page.html.h>
#include <errand/rpc/http/json.h>
#include <errand/transport/base/text.h>

#include <map>
#include <tuple>

namespace errand::detail {
namespace {

constexpr size_t kMaxPeersOnPage = 100;
constexpr size_t kMaxPeersInMetrics = 1000;
constexpr std::string_view kUnavailable = "503 Service Unavailable";

/// One level of a JSON object or array, under construction.
class JsonParts {
 public:
  JsonParts& item(std::string_view json) {
    text_ += concat(text_.empty() ? "" : ",", json);
    return *this;
  }
  JsonParts& raw(std::string_view name, std::string_view json) {
    return item(concat("\"", name, "\":", json));
  }
  JsonParts& add(std::string_view name, std::string_view text) { return raw(name, jsonString(text)); }
  JsonParts& add(std::string_view name, uint64_t number) { return raw(name, concat(number)); }
  /// In microseconds, or null for ever.
  JsonParts& add(std::string_view name, Duration time) {
    return raw(name, time == kForever ? "null" : concat(time / std::chrono::microseconds(1)));
  }
  std::string object() const { return concat("{", text_, "}"); }
  std::string array() const { return concat("[", text_, "]"); }

 private:
  std::string text_;
};

/// Of the worst member.
HealthReport overallHealth(const std::vector<NodeReport>& reports, Duration patience) {
  HealthReport worst = reports[0].health;
  for (size_t i = 0; i < reports.size() && reports.size() > 1; ++i) {
    const HealthReport health = reports[i].silence > patience
                                    ? HealthReport{Health::NotServing, "it does not answer"}
                                    : reports[i].health;
    if (health.state != Health::Serving && (i == 0 || health.state > worst.state))
      worst = {health.state, concat("member ", i, health.reason.empty() ? "" : ": ", health.reason)};
  }
  return worst;
}

std::string_view wordsFor(Health health) {
  return health == Health::Serving ? "serving" : health == Health::Draining ? "draining" : "not serving";
}

uint64_t callsOf(const PeerStatistics& peer) {
  return peer.queuedCalls + peer.outgoingCalls + peer.incomingCalls;
}

/// Each with the index of its member. The busiest come first.
std::vector<std::pair<size_t, const PeerStatistics*>> busiestPeers(const std::vector<NodeReport>& reports,
                                                                   size_t most) {
  std::vector<std::pair<size_t, const PeerStatistics*>> peers;
  for (size_t member = 0; member < reports.size(); ++member) {
    for (const PeerStatistics& peer : reports[member].statistics.peers) peers.emplace_back(member, &peer);
  }
  std::ranges::stable_sort(peers, std::greater(), [](const auto& entry) { return callsOf(*entry.second); });
  peers.resize(std::min(peers.size(), most));
  return peers;
}

std::string methodsAsJson(const std::vector<NodeReport>& reports) {
  struct Total {
    uint64_t calls = 0;
    uint64_t errors = 0;
    std::map<Duration, uint64_t> latency;
  };
  std::map<std::pair<std::string, CallSide>, Total> totals;
  for (const NodeReport& report : reports) {
    for (const MethodStatistics& method : report.statistics.methods) {
      Total& total = totals[{concat(method.interfaceName, ".", method.methodName), method.side}];
      total.calls += method.calls;
      for (const auto& [code, count] : method.errors) total.errors += count;
      for (const Histogram::Bucket& bucket : method.latency.buckets)
        total.latency[bucket.upTo] += bucket.count;
    }
  }
  JsonParts methods;
  for (const auto& [name, total] : totals) {
    JsonParts buckets;
    for (const auto& [upTo, count] : total.latency)
      buckets.item(JsonParts().add("upTo", upTo).add("count", count).object());
    methods.item(JsonParts()
                     .add("name", name.first)
                     .add("side", toString(name.second))
                     .add("calls", total.calls)
                     .add("errors", total.errors)
                     .raw("latency", buckets.array())
                     .object());
  }
  return methods.array();
}

std::string peersAsJson(const std::vector<NodeReport>& reports) {
  JsonParts peers;
  for (const auto& [member, peer] : busiestPeers(reports, kMaxPeersOnPage)) {
    peers.item(JsonParts()
                   .add("member", member)
                   .add("peer", peer->peer)
                   .add("transport", peer->transport)
                   .add("reason", peer->reason)
                   .add("calls", callsOf(*peer))
                   .add("queuedBytes", peer->queuedBytes)
                   .add("sent", peer->messagesSent)
                   .add("received", peer->messagesReceived)
                   .object());
  }
  return peers.array();
}

std::string callsAsJson(const std::vector<NodeReport>& reports) {
  std::vector<std::pair<size_t, const CallInFlight*>> oldest;
  for (size_t member = 0; member < reports.size(); ++member) {
    for (const CallInFlight& call : reports[member].calls) oldest.emplace_back(member, &call);
  }
  std::ranges::stable_sort(oldest, std::greater(), [](const auto& entry) { return entry.second->age; });
  oldest.resize(std::min(oldest.size(), Collector::kMaxCalls));
  JsonParts calls;
  for (const auto& [member, call] : oldest) {
    calls.item(JsonParts()
                   .add("member", member)
                   .add("name", concat(call->interfaceName, ".", call->methodName))
                   .add("side", toString(call->side))
                   .add("actor", call->actor)
                   .add("peer", call->peer)
                   .add("age", call->age)
                   .add("remaining", call->remaining)
                   .add("waitsFor", toString(call->waitsFor))
                   .add("detail", call->detail)
                   .object());
  }
  return calls.array();
}

}  // namespace

AdminPage homePage() { return {.contentType = "text/html; charset=utf-8", .body = kAdminPage}; }

AdminPage livenessPage(const std::vector<NodeReport>& reports, Duration patience) {
  for (size_t i = 0; i < reports.size(); ++i) {
    if (reports[i].silence > patience)
      return {
          .status = kUnavailable,
          .body = concat("member ", i, " has not answered for ", formatDuration(reports[i].silence), "\n")};
  }
  return {.body = "ok\n"};
}

AdminPage readinessPage(const std::vector<NodeReport>& reports, Duration patience) {
  const HealthReport health = overallHealth(reports, patience);
  AdminPage page{.body = concat(wordsFor(health.state), health.reason.empty() ? "" : ": ",
                                printable(health.reason), "\n")};
  if (health.state != Health::Serving) page.status = kUnavailable;
  return page;
}

AdminPage metricsPage(const std::vector<NodeReport>& reports, bool showPeers) {
  std::vector<Statistics> all;
  all.reserve(reports.size());
  for (const NodeReport& report : reports) all.emplace_back(report.statistics).peers.clear();
  for (const auto& [member, peer] : busiestPeers(reports, showPeers ? kMaxPeersInMetrics : 0))
    all[member].peers.push_back(*peer);
  return {.contentType = "text/plain; version=0.0.4; charset=utf-8", .body = toPrometheus(all)};
}

AdminPage statusPage(const std::vector<NodeReport>& reports, Duration patience, bool showPeers) {
  Duration uptime{};
  uint64_t connections = 0, inFlight = 0;
  for (const NodeReport& report : reports) {
    const Gauges& gauges = report.statistics.gauges;
    uptime = std::max(uptime, report.statistics.uptime);
    connections += gauges.connections;
    inFlight += gauges.queuedCalls + gauges.outgoingCalls + gauges.incomingCalls;
  }
  const HealthReport health = overallHealth(reports, patience);
  JsonParts status;
  status.add("health", wordsFor(health.state))
      .add("reason", health.reason)
      .add("members", reports.size())
      .add("uptime", uptime)
      .add("connections", connections)
      .add("inFlight", inFlight)
      .raw("methods", methodsAsJson(reports));
  if (showPeers) status.raw("peers", peersAsJson(reports)).raw("calls", callsAsJson(reports));
  return {.contentType = "application/json", .body = status.object()};
}

}  // namespace errand::detail
