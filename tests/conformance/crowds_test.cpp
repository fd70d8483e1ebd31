// Many sockets at once: silent ones, healthy ones, and more than the process has descriptors for.
#include <errand/transport/system/socket_address.h>

#include <support/forwarding_environment.h>
#include <support/own_process.h>

#include <fcntl.h>
#include <poll.h>

#include <algorithm>

#include "rig.h"

namespace errand::test {
namespace {

constexpr rlim_t kFewDescriptors = 256;

void limitDescriptors(rlim_t count) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = count;
  requireCall(setrlimit(RLIMIT_NOFILE, &limit) == 0, "setrlimit");
}

/// Lets the test itself have so many more descriptors, for as long as this lives.
struct MoreDescriptors : detail::Immovable {
  explicit MoreDescriptors(rlim_t count) {
    getrlimit(RLIMIT_NOFILE, &before);
    limitDescriptors(std::max(before.rlim_cur, std::min(before.rlim_max, count * 8 / 7 + 256)));
  }
  ~MoreDescriptors() { setrlimit(RLIMIT_NOFILE, &before); }
  rlimit before{};
};

/// Has the descriptor limit of its second argument. `script` answers with how many files the host can open.
void serveWithFewDescriptors(const Arguments& arguments) {
  limitDescriptors(std::stoul(arguments.at(1)));
  Node node(optionsFrom(arguments));
  const Local<Prober> actor = node.spawn<Prober>();
  actor->onScript = [](NoteCall call) -> Task<> {
    std::vector<detail::Fd> files;
    while (detail::Fd file{open("/dev/null", O_RDONLY | O_CLOEXEC)}) files.push_back(std::move(file));
    call.results().setTag(files.size());
    return {};
  };
  announce(node, actor, arguments);
  node.run();
}
const ChildRole kServerWithFewDescriptors("server-with-few-descriptors", serveWithFewDescriptors);

detail::Fd dialSilently(const std::string& address) {
  const auto to = detail::SocketAddress::fromLiteral(detail::Address::parse(address).value()).value();
  detail::Fd raw(socket(to.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
  requireCall(connect(raw.get(), to.get(), to.length()) == 0, "connect");
  return raw;
}

bool isClosed(const detail::Fd& raw) {
  pollfd ended{raw.get(), POLLRDHUP, 0};
  return poll(&ended, 1, 0) == 1;
}

/// Its first stream connects, but its node hears of that only at `speak`.
struct SlowToSpeak final : ForwardingEnvironment {
  std::unique_ptr<detail::Dial> dial(const detail::Address& to, StreamCallback callback) override {
    if (++dials > 1) return ForwardingEnvironment::dial(to, callback);
    done = callback;
    return ForwardingEnvironment::dial(to, [this](auto connected) { stream = std::move(connected).value(); });
  }
  void speak() { done(std::move(stream)); }

  int dials = 0;
  StreamCallback done;
  std::unique_ptr<detail::ByteStream> stream;
};

struct Crowds : Rig {
  /// Each node has a connection of its own.
  std::vector<PendingNote> callFromNewNodes(const std::string& to, size_t count) {
    nodes.resize(count);
    for (Node*& node : nodes) node = &addNode(clientOptions);
    std::vector<PendingNote> calls;
    calls.reserve(count);
    for (Node* node : nodes)
      calls.push_back(noted(node->connect<Probe>(to + "/probe").echoRequest(), calls.size()).send());
    return calls;
  }

  std::vector<Node*> nodes;
};

/// The server's one place for a handshake is taken by a client that has not yet spoken.
struct SlowClient : Rig {
  void setup() {
    serverOptions.maxHandshakes = 1;
    logTo(serverOptions, logged);
    startApart();
    call.emplace(node.connect<Probe>(address + "/probe").echoRequest().send());
    until([&] { return node.progress(), environment->stream && server->gauges().connections == 1; });
  }
  Status outcome() {
    until([&] { return node.progress(), call->ready(); });
    return call->wait().status();
  }

  SlowToSpeak* const environment = new SlowToSpeak;
  Node node{clientOptions, std::unique_ptr<detail::Environment>(environment)};
  std::optional<PendingNote> call;
};

BOOST_FIXTURE_TEST_SUITE(crowds, Crowds)

BOOST_AUTO_TEST_CASE(silent_sockets_leave_descriptors_to_the_host_and_make_way_for_a_peer) {
  const size_t limit = quickOrFull(kFewDescriptors, 1024);
  const MoreDescriptors more(limit);
  const std::string at =
      startChild(kServerWithFewDescriptors, serverOptions, freshAddress(), {std::to_string(limit)}).address;
  std::vector<detail::Fd> silent(limit + 6);
  for (detail::Fd& raw : silent) raw = dialSilently(at);

  // The handshakes' own timeout is longer than the rig's patience.
  const Result<NoteReply> reply = finish(connect(addNode(), at).scriptRequest().send());
  BOOST_REQUIRE(succeeded(reply));
  BOOST_TEST(reply->getTag() >= limit / 2);
  BOOST_TEST(isClosed(silent.front()));
  BOOST_TEST(!isClosed(silent.back()));
}

BOOST_AUTO_TEST_CASE(connections_stop_short_of_the_hosts_share_of_descriptors) {
  constexpr size_t kLimit = 128;
  // The RDMA transports have their own limits on connections.
  if (transportUnderTest() != "shm") serverOptions.transports = expectedTransport = "tcp";
  const MoreDescriptors more(kLimit * 12);
  const std::string at =
      startChild(kServerWithFewDescriptors, serverOptions, freshAddress(), {std::to_string(kLimit)}).address;
  probe = connect(addNode(), at);
  size_t served = 0;
  for (PendingNote& call : callFromNewNodes(at, kLimit)) {
    const Result<NoteReply> reply = finish(call);
    served += reply ? 1 : 0;
    if (!reply) BOOST_TEST(contains(reply.error().message(), "Too many open files"));
  }
  BOOST_TEST(served >= kLimit / 8);
  BOOST_TEST(served < kLimit * 7 / 8);
  until([&] { return finish(probe.scriptRequest().send()).value().getTag() >= kLimit / 8; });
  for (Node* node : nodes) destroy(*node);
}

BOOST_AUTO_TEST_CASE(a_crowd_larger_than_max_handshakes_all_gets_in) {
  const size_t count = cappedCount(quickOrFull(100, 3500));
  const MoreDescriptors more(count * 8);
  if (count < 3500) serverOptions.maxHandshakes = count * 2 / 7;
  if (transportUnderTest() != "shm" || count >= 3500)
    serverOptions.transports = clientOptions.transports = expectedTransport = "tcp";
  ChildServer& child = startChild(kServer, serverOptions);
  child.freeze();
  std::vector<PendingNote> calls = callFromNewNodes(child.address, count);
  child.thaw();
  // The clients share this thread, so with TLS even the first takes about as long as all of them.
  for (const TimePoint limit = now() + 2 * patience(); !calls.front().ready() && now() < limit;) runFor(10ms);
  BOOST_TEST(allEchoed(calls));
}

BOOST_FIXTURE_TEST_CASE(a_greeting_that_the_node_was_too_busy_to_read_is_not_silence, SlowClient) {
  pause(*server);
  // The listener becomes readable first, and so is served first.
  const detail::Fd next = dialSilently(address);
  environment->speak();
  node.progress();
  runFor(150ms);
  resume(*server);
  BOOST_TEST(succeeded(outcome()));
  BOOST_TEST(environment->dials == 1);
}

BOOST_FIXTURE_TEST_CASE(a_dialler_that_was_slow_to_speak_and_made_way_dials_again, SlowClient) {
  BOOST_TEST(echoes(connect(*client, address)));
  BOOST_TEST(contains(logged, "it was silent in its handshake"));
  environment->speak();
  BOOST_TEST(succeeded(outcome()));
  BOOST_TEST(environment->dials == 2);
}

BOOST_AUTO_TEST_CASE(a_dialler_waits_for_room_in_the_backlog_of_a_unix_socket) {
  const std::string at = "unix:@errand-test-backlog-" + std::to_string(getpid());
  const auto name = detail::SocketAddress::fromLiteral(detail::Address::parse(at).value()).value();
  detail::Fd full(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  BOOST_REQUIRE(bind(full.get(), name.get(), name.length()) == 0 && listen(full.get(), 0) == 0);
  const detail::Fd ahead = dialSilently(at);
  serverOptions.transports = clientOptions.transports = expectedTransport = "tcp";
  startApart();
  PendingNote call = client->connect<Probe>(at + "/probe").echoRequest().send();
  runFor(50ms);
  BOOST_REQUIRE(!call.ready());
  full = {};
  server->listen(at);
  BOOST_TEST(succeeded(finish(call)));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
