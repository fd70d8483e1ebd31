#include "rig.h"

#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <numeric>
#include <sstream>

namespace errand::test {
namespace {

void serve(const Arguments& arguments) {
  Node node(optionsFrom(arguments));
  announce(node, node.spawn<Prober>(), arguments);
  node.run();
}

bool atRest(const Node& node) {
  const Gauges gauges = node.gauges();
  return gauges.queuedCalls + gauges.outgoingCalls + gauges.incomingCalls + gauges.openTransfers == 0;
}

}  // namespace

const ChildRole kServer("server", serve);

Options testOptions() {
  Options options;
  options.callTimeout = options.connectTimeout = options.peerTimeout = options.progressTimeout =
      3 * patience();
  options.graceTime = patience() / 2;
  options = options.effective().value();
  options.readEnvironment = false;
  return options;
}

std::string transportUnderTest() {
  const std::string list = variable("ERRAND_TRANSPORTS", "auto");
  return list == "auto" ? "shm" : list.substr(0, list.find_first_of(", "));
}

std::string freshAddress() {
  static int made = 0;
  std::string listen = variable("ERRAND_TEST_LISTEN", "127.0.0.1:0");
  if (listen != "unix") return listen;
  return "unix:@errand-test-" + std::to_string(getpid()) + "-" + std::to_string(++made);
}

Buffer patternBuffer(Node& node, size_t sizeBytes, uint64_t seed) {
  Buffer buffer = node.allocate(sizeBytes).value();
  fillPattern(buffer.bytes(), seed);
  return buffer;
}

std::vector<PendingNote> sendMany(const std::function<NoteRequest()>& request, size_t count,
                                  size_t dataBytes) {
  std::vector<PendingNote> calls;
  calls.reserve(count);
  for (size_t tag = 0; tag < count; ++tag) calls.push_back(noted(request(), tag, dataBytes).send());
  return calls;
}

Tags firstTags(size_t count) {
  Tags tags(count);
  std::iota(tags.begin(), tags.end(), 0);
  return tags;
}

void logTo(Options& options, std::string& text) {
  options.log = [&text](LogLevel, std::string_view line) { text.append(line).append("\n"); };
}

Arguments withOptions(Arguments arguments, const Options& options) {
  for (auto [name, value] : options.describe()) arguments.push_back(name.append("=").append(value));
  return arguments;
}

Options optionsFrom(const Arguments& arguments) {
  Options options = testOptions();
  for (const std::string& argument : arguments) {
    const size_t sign = argument.find('=');
    if (sign != argument.npos) options.set(argument.substr(0, sign), argument.substr(sign + 1)).value();
  }
  return options;
}

void announce(Node& node, const AnyLocal& actor, const Arguments& arguments) {
  node.publish("probe", actor);
  say("listening on " + node.listen(arguments.at(0)));
}

Rig::Rig() = default;
Rig::~Rig() = default;

void Rig::teardown() {
  for (Member& each : members_) each.paused = false;
  until([&] {
    return std::all_of(members_.begin(), members_.end(), [](const Member& each) {
      return !each.node || (atRest(*each.node) && each.node->gauges().bufferBytes == 0);
    });
  });
  uint64_t callbackExceptions = 0;
  for (const Member& each : members_) {
    if (!each.node) continue;
    callbackExceptions += each.node->counters().callbackExceptions;
    for (const ConnectionInfo& connection : each.node->connections()) {
      if (connection.transport != "local") BOOST_TEST(connection.transport == expectedTransport);
    }
  }
  BOOST_TEST(callbackExceptions == expectedCallbackExceptions);
  for (ChildServer& child : children_) {
    const int ending = child.ending().value_or(0);
    BOOST_TEST((ending == 0 || ending == 128 + SIGKILL),
               "a child ended with " << ending << ": " << child.output());
  }
}

Node& Rig::addNode(const Options& options) {
  auto place = std::find_if(members_.begin(), members_.end(), [](const Member& each) { return !each.node; });
  if (place == members_.end()) place = members_.emplace(place);
  *place = {std::make_unique<Node>(options)};
  return *place->node;
}

Rig::Member& Rig::member(const Node& node) {
  for (Member& each : members_) {
    if (each.node.get() == &node) return each;
  }
  throw std::logic_error("the rig has no such node");
}

// Its place stays, since this may be a callback within `turn`.
void Rig::destroy(Node& node) { member(node).node.reset(); }
void Rig::pause(Node& node) { member(node).paused = true; }
void Rig::resume(Node& node) { member(node).paused = false; }

bool Rig::turn() {
  bool worked = false;
  for (const Member& each : members_) {
    if (each.node && !each.paused) worked |= each.node->progress();
  }
  return worked;
}

void Rig::doze() {
  // Kept between calls, since some tests count allocations.
  static std::vector<pollfd> descriptors;
  descriptors.clear();
  for (const Member& each : members_) {
    if (!each.node || each.paused) continue;
    if (!each.node->arm()) return;
    descriptors.push_back({each.node->descriptor(), POLLIN, 0});
  }
  // Briefly, since the condition may be about a child or the clock.
  poll(descriptors.data(), descriptors.size(), 1);
}

bool Rig::runUntil(const std::function<bool()>& condition, TimePoint limit) {
  for (int idleTurns = 0; !condition();) {
    if (now() > limit) return false;
    if (idleTurns >= kIdleTurnsBeforeDozing) doze();
    idleTurns = turn() ? 0 : idleTurns + 1;
  }
  return true;
}

void Rig::until(const std::function<bool()>& condition, Where where) {
  if (runUntil(condition, now() + patience())) return;
  std::string outputs;
  for (ChildServer& child : children_) outputs += "\n  a child said: " + child.output();
  BOOST_FAIL(where.file << ":" << where.line << " waited in vain" << describeNodes() << outputs);
}

void Rig::runFor(Duration duration) {
  runUntil([] { return false; }, now() + duration);
}

Verdict Rig::allEchoed(std::vector<PendingNote>& calls, size_t dataBytes, Where where) {
  for (size_t tag = 0; tag < calls.size(); ++tag) {
    const Result<NoteReply> reply = finish(calls[tag], where);
    if (!reply || !isNote(*reply, tag, dataBytes)) return verdict(false, reply.status());
  }
  return true;
}

void Rig::untilAtRest(Where where) {
  until(
      [&] {
        return std::all_of(members_.begin(), members_.end(),
                           [](const Member& each) { return !each.node || atRest(*each.node); });
      },
      where);
}

std::string Rig::describeNodes() const {
  std::ostringstream out;
  for (const Member& each : members_) {
    if (!each.node) continue;
    const Node* node = each.node.get();
    const Gauges gauges = node->gauges();
    out << "\n  "
        << (node == server   ? "server"
            : node == client ? "client"
                             : "node")
        << (each.paused ? " (paused)" : "") << ": connections " << gauges.connections << ", bufferBytes "
        << gauges.bufferBytes << ", queuedCalls " << gauges.queuedCalls << ", outgoingCalls "
        << gauges.outgoingCalls << ", incomingCalls " << gauges.incomingCalls << ", openTransfers "
        << gauges.openTransfers;
  }
  return out.str();
}

Ref<Probe> Rig::connect(Node& from, const std::string& to, const std::string& name, Where where) {
  Ref<Probe> ref = from.connect<Probe>(to + "/" + name);
  until([&] { return ref.connection() || from.gauges().connections == 0; }, where);
  if (!ref.connection()) BOOST_REQUIRE(succeeded(finish(ref.echoRequest().send(), where)));
  const ConnectionInfo connection = ref.connection().value();
  BOOST_REQUIRE_MESSAGE(connection.transport == expectedTransport,
                        "connected over " << connection.transport << ": " << connection.reason);
  return ref;
}

Verdict Rig::echoes(const Ref<Probe>& target, size_t dataBytes, Where where) {
  const uint64_t tag = ++lastEchoTag_;
  const Result<NoteReply> reply = finish(noted(target.echoRequest(), tag, dataBytes).send(), where);
  return verdict(reply && isNote(*reply, tag, dataBytes), reply.status());
}

void Rig::untilEchoes(const Ref<Probe>& target, Where where) {
  until([&] { return static_cast<bool>(echoes(target, 64, where)); }, where);
}

PendingNote Rig::hold(uint64_t tag, Where where) {
  const size_t before = actor->holding();
  PendingNote call = noted(probe.holdRequest(), tag).send();
  until([&] { return actor->holding() > before; }, where);
  return call;
}

ChildServer& Rig::startChild(const ChildRole& role, const Options& options, const std::string& at,
                             const Arguments& extra) {
  Arguments arguments{at};
  arguments.insert(arguments.end(), extra.begin(), extra.end());
  ChildServer& child = children_.emplace_back(role, withOptions(arguments, options));
  child.address = hear(child, "listening on ");
  return child;
}

std::string Rig::hear(ChildProcess& child, const std::string& prefix, Where where) {
  until([&] { return child.ending() || child.said(prefix); }, where);
  const auto rest = child.said(prefix);
  BOOST_REQUIRE_MESSAGE(rest, "the child ended with " << child.ending().value_or(0) << " before it said \""
                                                      << prefix << "\": " << child.output());
  return *rest;
}

void Rig::startApart() {
  server = &addNode(serverOptions);
  client = &addNode(clientOptions);
  actor = server->spawn<Prober>();
  server->publish("probe", actor);
  address = server->listen(freshAddress());
}

void Rig::start() {
  startApart();
  probe = connect(*client, address);
  until([&] { return !server->connections().empty(); });
}

}  // namespace errand::test
