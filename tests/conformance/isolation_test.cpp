// Peers that the system keeps apart, by refusing a system call, by their users or by namespaces.
#include <errand/transport/system/socket_address.h>
#include <support/lossy_network.h>
#include <support/own_process.h>

#include <fcntl.h>
#include <linux/sched.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "load.h"
#include "steps.h"

namespace errand::test {
namespace {

/// More than one turn can read from another process.
constexpr size_t kBulkBytes = 13 * kMiB;

enum Mishap : uint64_t { kNone, kNoProcessReads, kNoMemfd, kNoPages, kNoLargeFiles, kAnotherUser };

void suffer(uint64_t mishap) {
  if (mishap == kNoProcessReads) refuseSystemCall(SYS_process_vm_readv, EPERM);
  if (mishap == kNoMemfd) refuseSystemCall(SYS_memfd_create, ENOMEM);
  if (mishap == kNoPages) refuseSystemCall(SYS_fallocate, ENOSPC);
  const rlimit small{4096, 4096};
  if (mishap == kNoLargeFiles) requireCall(setrlimit(RLIMIT_FSIZE, &small) == 0, "setrlimit");
  constexpr uid_t kNobody = 65534;
  // A change of user clears the signal.
  if (mishap == kAnotherUser)
    requireCall(setuid(kNobody) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0, "setuid");
}

Verdict isRoot(boost::unit_test::test_unit_id) {
  Verdict result(geteuid() == 0);
  result.message() << "only root can start a process as another user";
  return result;
}

std::string describe(const ConnectionInfo& connection) {
  return "over " + connection.transport + ": " + connection.reason;
}

/// `script` reads a bulk field into ordinary memory and returns it from there, with text that tells how it
/// came. The mishap in its tag strikes once the field has begun to land. A second argument is one that
/// strikes first of all, and a third is a server to call.
void serveAndReport(const Arguments& arguments) {
  suffer(std::stoull(arguments.at(1)));
  Node node(optionsFrom(arguments));
  const auto landing = std::make_shared<std::vector<std::byte>>(canary(kBulkBytes));
  uint64_t due = kNone;
  const Local<Prober> actor = node.spawn<Prober>();
  actor->onScript = [&](NoteCall call) -> Task<> {
    fillCanary(*landing);
    due = call.params().getTag();
    const Counters before = node.counters();
    IncomingBulk bulk = call.bulk(call.params().getBulk());
    (co_await bulk.readInto(*landing)).value();
    call.results().setBulk(call.attach(SharedBuffer(*landing, landing)));
    std::string report = node.counters().bytesProcessRead > before.bytesProcessRead ? "read, " : "";
    if (node.counters().bytesStaged > before.bytesStaged) report += "staged, ";
    for (const ConnectionInfo& connection : node.connections()) report += describe(connection);
    call.results().setData(kj::arrayPtr(report.data(), report.size()).asBytes());
  };
  announce(node, actor, arguments);
  if (arguments.at(2) != "-") {
    const Ref<Probe> far = node.connect<Probe>(arguments.at(2) + "/probe");
    require(isNote(noted(far.echoRequest(), 1, kMiB).send().wait().value(), 1, kMiB), "a reply is damaged");
    say("dialled " + describe(far.connection().value()));
  }
  while (true) {
    sleepAndTurn(node);
    if (hasBegun(*landing)) suffer(std::exchange(due, kNone));
  }
}
const ChildRole kReporter("reporter", serveAndReport);

void reportFromOwnPidNamespace(const Arguments& arguments) {
  requireCall(unshare(CLONE_NEWPID) == 0, "making a PID namespace");
  const pid_t first = fork();
  requireCall(first >= 0, "fork");
  if (first > 0) return requireCall(waitpid(first, nullptr, 0) < 0, "the server has ended");
  requireCall(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0, "prctl");
  serveAndReport(arguments);
}
const ChildRole kHiddenReporter("hidden_reporter", reportFromOwnPidNamespace);

/// Offers as much ordinary memory as its second argument says, and forks. When it has been killed, its child
/// keeps the sockets open, and gives its process id to a twin that has other bytes at the same address.
void offerAndBeReplaced(const Arguments& arguments) {
  const auto data = std::make_shared<std::vector<std::byte>>(pattern(std::stoull(arguments.at(1)), 1));
  Node node(optionsFrom(arguments));
  const Local<Prober> actor = node.spawn<Prober>();
  actor->answerWithBulk(data);
  announce(node, actor, arguments);
  while (actor->started.empty()) sleepAndTurn(node);

  const pid_t original = getpid();
  if (fork() != 0) return node.run();
  fillPattern(*data, 2);
  say("forked");
  clone_args twin{};
  twin.exit_signal = SIGCHLD;
  twin.set_tid = reinterpret_cast<uintptr_t>(&original);
  twin.set_tid_size = 1;
  while (syscall(SYS_clone3, &twin, sizeof twin) < 0) {
    requireCall(errno == EEXIST, "clone3");
    usleep(1000);
  }
  if (syscall(SYS_getpid) == original) say("replaced");
  while (true) sleepAsOrphan();
}
const ChildRole kReplaced("replaced", offerAndBeReplaced);

/// Stands in for /etc/hosts, in a mount namespace that this thread then keeps.
struct HostsFile : detail::Immovable {
  explicit HostsFile(const std::string& lines) {
    requireCall(unshare(CLONE_NEWNS) == 0 && mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0,
                "making a mount namespace");
    requireCall(mount("none", "/etc", "tmpfs", 0, nullptr) == 0, "mount");
    std::ofstream("/etc/hosts") << lines;
  }
  ~HostsFile() { umount2("/etc", MNT_DETACH); }
};

struct Isolation : Rig {
  // A sender that spins has its memory copied through the ring, whatever the kernel allows.
  Isolation() { serverOptions.waiting = clientOptions.waiting = Waiting::Sleep; }
  ChildServer& connectTo(const ChildRole& role, Mishap mishap = kNone, const std::string& toCall = "-") {
    ChildServer& child = startChild(role, serverOptions, freshAddress(), {std::to_string(mishap), toCall});
    client = &addNode(clientOptions);
    probe = connect(*client, child.address);
    return child;
  }

  /// Checks that ordinary memory goes there and back intact, and gives the report.
  std::string exchange(Mishap mishap = kNone) {
    const auto source = pattern(kBulkBytes, ++seed);
    auto destination = canary(kBulkBytes);
    NoteRequest request = noted(probe.scriptRequest(), mishap);
    request.setBulk(request.attach(source));
    const NoteReply reply = finish(request.receiveInto(&Note::Reader::getBulk, destination).send()).value();
    BOOST_TEST(isPattern(destination, kBulkBytes, seed));
    return {reply.getData().begin(), reply.getData().end()};
  }

  /// Has a Buffer go there and back.
  Verdict mirrors(size_t sizeBytes) {
    NoteRequest request = probe.mirrorRequest();
    request.setBulk(request.attach(patternBuffer(*client, sizeBytes, ++seed)));
    const NoteReply reply = finish(request.send()).value();
    return isPattern(finish(reply.bulk(reply.getBulk()).read()).value().bytes(), sizeBytes, seed);
  }

  /// The file that holds a process's Buffers. It has its peer's open too, until it has read from that.
  static std::string arenaOf(pid_t process) {
    for (const auto& entry :
         std::filesystem::directory_iterator("/proc/" + std::to_string(process) + "/fd")) {
      std::error_code closedSince;
      if (read_symlink(entry, closedSince).string().starts_with("/memfd:errand-buffers")) return entry.path();
    }
    throw std::runtime_error("it has no arena");
  }

  uint64_t seed = 0;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(only_shm)

BOOST_FIXTURE_TEST_CASE(process_reads_that_start_to_fail_in_mid_transfer_give_way_to_the_ring, Isolation) {
  connectTo(kReporter);
  const std::string why =
      "ordinary memory is copied through the ring: process_vm_readv: Operation not permitted";
  BOOST_TEST(exchange() == "read, over shm: ");
  BOOST_TEST(exchange(kNoProcessReads) == "read, staged, over shm: " + why);
  BOOST_TEST(exchange() == "staged, over shm: " + why);
}

BOOST_FIXTURE_TEST_CASE(without_shared_memory_from_the_start_a_node_falls_back_and_says_why, Isolation) {
  for (const auto& [mishap, why, dialsOver] :
       {std::tuple{kNoMemfd, "memfd_create: Cannot allocate memory", "over shm"},
        {kNoLargeFiles, "RLIMIT_FSIZE", "over shm"},
        {kNoPages, "allocating shared memory: No space left", "over tcp"}}) {
    startApart();
    expectedTransport = "tcp";
    ChildServer& child = connectTo(kReporter, mishap, address);
    BOOST_TEST(contains(probe.connection().value().reason, why));
    BOOST_TEST(echoes(probe, kMiB));
    // The listener makes the rings, so a dialler that can make no file lacks only its own Buffers.
    const std::string dialled = hear(child, "dialled ");
    BOOST_TEST(contains(dialled, dialsOver));
    BOOST_TEST(contains(dialled, why));
    destroy(*server);
  }
}

BOOST_FIXTURE_TEST_CASE(when_shared_memory_runs_out_in_mid_connection_no_page_is_touched_that_could_fault,
                        Isolation) {
  const ChildServer& child = connectTo(kReporter);
  BOOST_TEST(mirrors(kMiB));
  exchange(kNoPages);
  const auto blocks = [arena = arenaOf(child.pid())] {
    struct stat facts {};
    requireCall(stat(arena.c_str(), &facts) == 0, "stat");
    return facts.st_blocks;
  };
  const auto before = blocks();
  BOOST_TEST(mirrors(3 * kMiB));
  BOOST_TEST(blocks() == before);
  BOOST_TEST(contains(exchange(), "allocating shared memory: No space left"));
}

BOOST_FIXTURE_TEST_CASE(buffers_are_shared_again_once_the_system_allows_it, Isolation) {
  startApart();
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit lowered{client->options().maxBufferBytes / 2, usual.rlim_max};
  requireCall(setrlimit(RLIMIT_FSIZE, &lowered) == 0, "setrlimit");
  const Result<Buffer> unshared = client->allocate(kMiB);
  setrlimit(RLIMIT_FSIZE, &usual);
  BOOST_TEST(succeeded(unshared));

  probe = connect(*client, address);
  BOOST_TEST(mirrors(2 * kMiB));
  BOOST_TEST(server->counters().bytesMapped >= kMiB);
  BOOST_TEST(probe.connection().value().reason == "");
}

BOOST_FIXTURE_TEST_CASE(a_peer_cannot_shrink_shared_memory_under_its_owner, Isolation) {
  const ChildServer& child = connectTo(kReporter);
  BOOST_TEST(mirrors(kMiB));
  BOOST_TEST((truncate(arenaOf(child.pid()).c_str(), 0) != 0 && errno == EPERM));
  BOOST_TEST(mirrors(kMiB));
}

BOOST_FIXTURE_TEST_CASE(different_users_share_no_memory_unless_both_allow_it, Isolation,
                        *boost::unit_test::precondition(isRoot)) {
  expectedTransport = "tcp";
  for (const bool serverAllows : {false, true}) {
    serverOptions.shmAcrossUsers = serverAllows;
    clientOptions.shmAcrossUsers = !serverAllows;
    connectTo(kReporter, kAnotherUser);
    BOOST_TEST(contains(probe.connection().value().reason, "shmAcrossUsers is off"));
    BOOST_TEST(echoes(probe, kMiB));
  }
}

BOOST_FIXTURE_TEST_CASE(different_users_that_allow_it_share_rings_but_no_buffers, Isolation,
                        *boost::unit_test::precondition(isRoot)) {
  serverOptions.shmAcrossUsers = clientOptions.shmAcrossUsers = true;
  connectTo(kReporter, kAnotherUser);
  BOOST_TEST(exchange() ==
             "staged, over shm: all memory is copied through the ring: the peer is another user");
  BOOST_TEST(mirrors(3 * kMiB));
  // The kernel would let root read.
  BOOST_TEST(client->counters().bytesMapped + client->counters().bytesProcessRead == 0U);
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_FIXTURE_TEST_SUITE(only_namespaces, Isolation)

// Its process id, as it knows it, is that of this process.
BOOST_AUTO_TEST_CASE(a_peer_in_another_pid_namespace_copies_through_the_ring_and_says_why) {
  connectTo(kHiddenReporter);
  BOOST_TEST(exchange() ==
             "staged, over shm: all memory is copied through the ring: "
             "the peer is in another PID namespace");
  BOOST_TEST(client->counters().bytesProcessRead == kBulkBytes);
}

BOOST_AUTO_TEST_CASE(nothing_is_accepted_from_a_process_that_has_taken_the_peers_id) {
  clientOptions.progressTimeout = scaled(100ms);
  client = &addNode(clientOptions);
  for (const size_t sizeBytes : {256 * kKiB, 2 * kMiB}) {
    ChildServer& child = startChild(kReplaced, serverOptions, freshAddress(), {std::to_string(sizeBytes)});
    probe = connect(*client, child.address);
    const NoteReply reply = finish(probe.scriptRequest().send()).value();
    hear(child, "forked");
    child.kill();
    until([&] { return child.said("replaced").has_value(); });
    BOOST_TEST(failed(finish(reply.bulk(reply.getBulk()).read()), ErrorCode::DeadlineExceeded));
    BOOST_TEST(contains(probe.connection().value().reason, "the peer's process id names another process"));
  }
}

BOOST_AUTO_TEST_CASE(the_socket_that_asks_a_name_server_is_no_standard_descriptor) {
  LossyNetwork network(2);
  network.enter(1);
  const HostsFile hosts("");
  std::ofstream("/etc/resolv.conf") << "nameserver " << network.addressOf(1) << "\n";
  const auto where = detail::SocketAddress::fromLiteral({network.addressOf(1), 53}).value();
  const detail::Fd nameServer(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  requireCall(bind(nameServer.get(), where.get(), where.length()) == 0, "bind");
  network.enter(0);

  const detail::Fd input(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3));
  close(STDIN_FILENO);
  client = &addNode();
  PendingNote call = client->connect<Probe>("slow.test:1/probe").echoRequest().send();
  char query = 0;
  until([&] { return recv(nameServer.get(), &query, 1, 0) > 0; });
  BOOST_TEST(fcntl(STDIN_FILENO, F_GETFD) == -1);
  destroy(*client);
  dup2(input.get(), STDIN_FILENO);
}

BOOST_AUTO_TEST_CASE(a_name_is_reached_though_its_other_addresses_are_silent_or_refuse) {
  clientOptions.connectTimeout = scaled(1500ms);
  expectedTransport = "tcp";
  LossyNetwork network(3);
  network.cutOff(2);
  network.enter(1);
  serverOptions.allowPlaintext = true;
  const std::string at = startChild(kServer, serverOptions, network.addressOf(1) + ":0").address;
  network.enter(0);
  const HostsFile hosts(network.addressOf(2) + " many.test\n" + network.addressOf(0) + " many.test\n" +
                        network.addressOf(1) + " many.test\n");
  client = &addNode(clientOptions);
  const TimePoint start = now();
  BOOST_TEST(succeeded(
      finish(client->connect<Probe>("many.test" + at.substr(at.find(':')) + "/probe").echoRequest().send())));
  BOOST_TEST((now() - start >= 250ms), "the silent address was not tried first");
}

BOOST_AUTO_TEST_CASE(three_hosts_with_loss_and_a_partition_that_heals) {
  Options options = testOptions();
  options.peerTimeout = options.connectTimeout = scaled(600ms);
  options.maxReconnectDelay = scaled(50ms);
  options.allowPlaintext = true;
  expectedTransport = "tcp";
  LossyNetwork network(3);
  client = &addNode(options);
  Load load(*client);
  const auto startHost = [&](size_t host) {
    network.enter(host);
    return startChild(kLedgerServer, options, network.addressOf(host) + ":0", {load.ledger()}).address;
  };
  const std::string near = startHost(1), far = startHost(2);
  network.enter(0);
  const Ref<Probe> toNear = client->connect<Probe>(near + "/probe");
  const Ref<Probe> toFar = client->connect<Probe>(far + "/probe");
  until([&] { return echoes(toFar) && toFar.connection(); });
  BOOST_TEST(contains(toFar.connection()->reason, "in different network namespaces"));

  network.setLossPercent(2);
  const Load::Lane& spared = load.add({toNear, 64});
  const Load::Lane& relayed = load.add({toNear, 0, 0, far + "/probe"});
  load.add({toFar, 64});
  load.add({toFar, 4 * kKiB, 200 * kKiB});
  load.add({client->balance<Probe>("probe", Members::list({near, far})), 64});
  for (size_t round = 0; round < quickOrFull(1, 20); ++round) {
    load.untilEachSucceeds(*this, quickOrFull(3, 10));
    PendingNote held;
    until([&] { return finish((held = toFar.holdRequest().send()).delivered()).ok(); });

    network.cutOff(2);
    const size_t heard = relayed.errors.size();
    BOOST_TEST(holdsWithin(*this, 3 * options.peerTimeout, [&] { return held.ready(); }));
    BOOST_TEST(failed(finish(held), ErrorCode::Disconnected, Delivery::Delivered));
    // The near host notices too, and goes on serving.
    BOOST_TEST(holdsWithin(*this, 3 * options.peerTimeout,
                           [&] { return relayed.errors.find(far, heard) != std::string::npos; }));
    until([&, before = spared.successes] { return spared.successes > before + 10; });
    network.heal();
  }
  load.untilEachSucceeds(*this, 3);
  BOOST_TEST(load.stopAndCheck(*this)[Delivery::Unknown] > 0U);
  BOOST_TEST(network.packetsLost() > 0U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
