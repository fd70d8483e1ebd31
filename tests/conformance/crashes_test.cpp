// Processes that are killed again and again, and that fork, while their peers are at work.
#include <errand/transport/system/socket_address.h>
#include <support/own_process.h>

#include <fcntl.h>
#include <unistd.h>

#include <random>

#include "load.h"
#include "steps.h"

namespace errand::test {
namespace {

/// More than one read over shared memory.
size_t bulkBytes() { return cappedBytes(5 * kMiB); }
/// More than the three that one turn can make, with a timer due.
size_t forkedBytes() { return cappedBytes(13 * kMiB); }

/// An address whose port no other test is given while its server is down.
struct ReservedAddress {
  ReservedAddress() {
    const detail::Address wanted = detail::Address::parse(text).value();
    if (wanted.isUnix) return;
    const auto address = detail::SocketAddress::fromLiteral(wanted).value();
    holder = detail::Fd(socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    requireCall(bind(holder.get(), address.get(), address.length()) == 0, "bind");
    text = detail::SocketAddress::ofSocket(holder.get()).toAddress().toString();
  }
  std::string text = freshAddress();
  detail::Fd holder;
};

/// Sends bulk fields to `script`, from ordinary memory and from Buffers by turns, and checks what comes back.
Task<> exchangeBulk(Node& node, Ref<Probe> probe, uint64_t& tag, const bool& goOn) {
  std::vector<std::byte> source(bulkBytes());
  std::vector<std::byte> destination(bulkBytes());
  while (goOn) {
    NoteRequest request = noted(probe.scriptRequest(), tag);
    fillPattern(source, tag);
    request.setBulk(tag % 2 == 0 ? request.attach(source)
                                 : request.attach(patternBuffer(node, bulkBytes(), tag)));
    request.receiveInto(&Note::Reader::getBulk, destination);
    (co_await request.send()).value();
    require(isPattern(destination, bulkBytes(), tag), "a reply is damaged");
    ++tag;
  }
}

void exchangeUntilKilled(const Arguments& arguments) {
  Node node(optionsFrom(arguments));
  uint64_t tag = std::stoull(arguments.at(1));
  const bool forEver = true;
  node.start(exchangeBulk(node, node.connect<Probe>(arguments.at(0) + "/probe"), tag, forEver))
      .wait()
      .value();
}
const ChildRole kExchanger("exchanger", exchangeUntilKilled);

/// With small windows, a transfer takes many turns.
Options narrowOptions() {
  Options options = testOptions();
  options.streamWindowBytes = 256 * kKiB;
  return options;
}

struct TwoClients : Rig {
  static constexpr uint64_t kFirstVictimTag = 1 << 30;

  void setup() {
    serverOptions = clientOptions = narrowOptions();
    startApart();
    const Local<ReentrantProber> shared = server->spawn<ReentrantProber>();
    shared->onScript = [this](NoteCall call) { return returnBulk(std::move(call)); };
    server->unpublish("probe");
    server->publish("probe", shared);
    probe = connect(*client, address);
  }

  Task<> returnBulk(NoteCall call) {
    const uint64_t tag = call.params().getTag();
    victimCalls += tag >= kFirstVictimTag ? 1 : 0;
    IncomingBulk bulk = call.bulk(call.params().getBulk());
    Result<SharedBuffer> data = SharedBuffer();
    if (tag % 4 == 3) {
      data = co_await bulk.borrow();
    } else {
      data = SharedBuffer((co_await bulk.read()).value());
    }
    damaged += isPattern(data->bytes(), bulkBytes(), tag) ? 0 : 1;
    call.results().setBulk(call.attach(*std::move(data)));
  }

  size_t victimCalls = 0;
  size_t damaged = 0;
};

const ChildRole kBystander("bystander", [](const Arguments&) {
  while (true) sleepAsOrphan();
});

[[noreturn]] void serveAsOrphan(detail::Fd untilStarted) {
  Node node(testOptions());
  node.publish("probe", node.spawn<Prober>());
  const Buffer buffer = patternBuffer(node, bulkBytes(), 9);
  say("the child listens on " + node.listen(freshAddress()));
  untilStarted = {};
  for (;; node.progress()) {
    if (node.arm()) sleepAsOrphan(node.descriptor());
  }
}

/// `script` with no bulk field offers two, and with one reads it. Once that has begun to land, this forks,
/// and waits while the child does as the second argument says.
void forkInMidTransfer(const Arguments& arguments) {
  auto landing = canary(forkedBytes());
  const auto offered = std::make_shared<std::vector<std::byte>>(pattern(bulkBytes(), 0));
  auto node = std::make_unique<Node>(optionsFrom(arguments));
  Local<Prober> actor = node->spawn<Prober>();
  actor->onScript = [&](NoteCall call) -> Task<> {
    if (call.params().hasBulk()) {
      IncomingBulk bulk = call.bulk(call.params().getBulk());
      (co_await bulk.readInto(landing)).value();
      require(isPattern(landing, forkedBytes(), 2), "the bulk field is damaged");
    } else {
      auto fields = call.results().initBulks(2);
      fields.setWithCaveats(0, call.attach(SharedBuffer(*offered, offered)));
      fields.setWithCaveats(1, call.attach(patternBuffer(*node, bulkBytes(), 1)));
    }
  };
  announce(*node, actor, arguments);
  while (!hasBegun(landing)) sleepAndTurn(*node);
  // An RDMA device may read it all between two looks.
  require(isCanary(Bytes(landing).last(64)) || node->counters().rdmaWorkRequests > 0, "the transfer is over");

  int ends[2];
  requireCall(pipe2(ends, O_CLOEXEC) == 0, "pipe2");
  const pid_t child = fork();
  requireCall(child >= 0, "fork");
  if (child == 0) {
    fillCanary(landing);
    fillCanary(*offered);
    if (arguments.at(1) == "exec") kBystander.exec();
    if (arguments.at(1) == "node") serveAsOrphan(detail::Fd(ends[1]));
    actor = {};
    node.reset();
    _exit(0);
  }
  close(ends[1]);
  char nothing = 0;
  requireCall(read(ends[0], &nothing, 1) == 0, "read");
  node->run();
}
const ChildRole kForker("forker", forkInMidTransfer);

struct Forks : Rig {
  /// Gives the parent, once it has finished its transfers in both directions.
  ChildServer& forkAnd(const std::string& deed) {
    ChildServer& parent = startChild(kForker, narrowOptions(), freshAddress(), {deed});
    client = &addNode();
    probe = connect(*client, parent.address);
    const NoteReply offers = finish(probe.scriptRequest().send()).value();
    const auto source = pattern(forkedBytes(), 2);
    NoteRequest request = probe.scriptRequest();
    request.setBulk(request.attach(source));
    BOOST_TEST(succeeded(finish(request.send())));
    for (const unsigned i : {0, 1})
      BOOST_TEST(isPattern(finish(offers.bulk(offers.getBulks()[i]).read()).value().bytes(), bulkBytes(), i));
    BOOST_TEST(echoes(connect(addNode(), parent.address), kMiB));
    return parent;
  }

  /// The timeouts are beyond the test's patience, so only the end of the sockets can tell.
  void checkDeathShowsAtOnce(ChildServer& parent) {
    PendingNote call = probe.holdRequest().send();
    BOOST_REQUIRE(succeeded(finish(call.delivered())));
    parent.kill();
    BOOST_TEST(failed(finish(call), ErrorCode::Disconnected, Delivery::Delivered));
    BOOST_TEST(failed(finish(probe.echoRequest().send()), ErrorCode::Disconnected, Delivery::NotDelivered));
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(crashes, Rig)

BOOST_AUTO_TEST_CASE(a_server_is_killed_and_restarted_on_its_port_under_load) {
  const ReservedAddress at;
  clientOptions.reconnectDelay = 1ms;
  clientOptions.maxReconnectDelay = scaled(8ms);
  client = &addNode(clientOptions);
  Load load(*client);
  const Ref<Probe> named = client->connect<Probe>(at.text + "/probe");
  const Ref<Probe> retrying = client->balance<Probe>("probe", Members::list({at.text}));
  const Load::Lane& small = load.add({named, 8});
  for (const Ref<Probe>& target : {named, retrying}) {
    for (const size_t dataBytes : {size_t{0}, kKiB, 40 * kKiB, 300 * kKiB}) load.add({target, dataBytes});
    load.add({target, 8, kMiB});
  }

  std::mt19937 dice;
  Ref<Probe> identity;
  for (size_t life = 0; life <= quickOrFull(4, 200); ++life) {
    ChildServer& child = startChild(kLedgerServer, testOptions(), at.text, {load.ledger()});
    load.untilEachSucceeds(*this, 1);
    if (identity) {
      BOOST_TEST(failed(finish(identity.echoRequest().send()), ErrorCode::Stale, Delivery::NotDelivered));
    }
    identity = client->connect<Probe>(hear(child, "identity "));
    BOOST_TEST(echoes(identity));
    PendingNote held = named.holdRequest().send();
    BOOST_REQUIRE(succeeded(finish(held.delivered())));

    const uint64_t fatal = load.endings() + dice() % 40;
    until([&] { return load.endings() >= fatal; });
    if (life % 2 == 0) {
      // Otherwise every call may have had its verdict.
      child.freeze();
      load.sendOne(small);
      runFor(1ms);
    }
    child.kill();
    load.sendOne(small);
    BOOST_TEST(failed(finish(held), ErrorCode::Disconnected, Delivery::Delivered));
  }
  auto failures = load.stopAndCheck(*this);
  BOOST_TEST(failures[Delivery::NotDelivered] > 0U);
  BOOST_TEST(failures[Delivery::Unknown] > 0U);
}

BOOST_FIXTURE_TEST_CASE(one_of_two_clients_is_killed_at_random_points_of_a_transfer, TwoClients) {
  std::mt19937 dice;
  uint64_t tag = 0;
  for (uint64_t round = 0; round < quickOrFull(4, 200); ++round) {
    victimCalls = 0;
    ChildProcess victim(kExchanger,
                        withOptions({address, std::to_string(kFirstVictimTag + round)}, narrowOptions()));
    until([&] { return server->connections().size() == 2 || victim.ending(); });
    bool goOn = true;
    Pending<void> survivor = client->start(exchangeBulk(*client, probe, tag, goOn));
    until([&] { return victimCalls > 0 || victim.ending(); });
    // The victim's first call takes some 4 to 40 of these, by transport.
    takeSteps(*server, *client, dice() % (round % 2 == 0 ? 6 : 60), [&] { return survivor.ready(); });
    BOOST_REQUIRE_MESSAGE(!victim.ending(), victim.output());
    victim.kill();

    until([&] { return server->gauges().connections == 1; });
    goOn = false;
    BOOST_TEST(succeeded(finish(survivor)));
    untilAtRest();
    until([&] { return server->gauges().bufferBytes == 0; });
  }
  BOOST_TEST(damaged == 0U);
}

BOOST_FIXTURE_TEST_CASE(a_child_that_is_forked_in_mid_transfer_exits, Forks) {
  checkDeathShowsAtOnce(forkAnd("exit"));
}

BOOST_FIXTURE_TEST_CASE(a_child_that_is_forked_in_mid_transfer_execs, Forks) {
  checkDeathShowsAtOnce(forkAnd("exec"));
}

// It keeps the parent's sockets open, so the parent's death shows as silence.
BOOST_FIXTURE_TEST_CASE(a_child_that_is_forked_in_mid_transfer_starts_its_own_node, Forks) {
  ChildServer& parent = forkAnd("node");
  const Ref<Probe> toChild = connect(*client, hear(parent, "the child listens on "));
  BOOST_TEST(echoes(toChild, kMiB));

  clientOptions.peerTimeout = scaled(300ms);
  const Ref<Probe> watched = addNode(clientOptions).connect<Probe>(parent.address + "/probe");
  PendingNote call;
  until([&] { return finish((call = watched.holdRequest().send()).delivered()).ok(); });
  parent.kill();
  BOOST_TEST(holdsWithin(*this, 3 * clientOptions.peerTimeout, [&] { return call.ready(); }));
  BOOST_TEST(failed(finish(call), ErrorCode::Disconnected, Delivery::Delivered));
  BOOST_TEST(echoes(toChild, kMiB));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
