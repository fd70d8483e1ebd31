// What a peer on this host can reach of a node's memory, and what a new Buffer holds.
#include <support/own_process.h>

#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <set>
#include <sstream>

#include "worker_rig.h"

namespace errand::test {
namespace {

constexpr uid_t kOrdinaryUser = 4711;
constexpr uid_t kOverflowUser = 65534;

/// Root would pass every check.
void becomeUnprivileged(uid_t user, bool dumpable) {
  if (geteuid() == 0) requireCall(setgid(user) == 0 && setuid(user) == 0, "setuid");
  requireCall(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && prctl(PR_SET_DUMPABLE, dumpable ? 1 : 0) == 0,
              "prctl");
}

void serveForEver(const Arguments& arguments) {
  Node node(optionsFrom(arguments));
  announce(node, node.spawn<Prober>(), arguments);
  node.run();
}

/// After the address come its user and whether it is dumpable.
void serveUnprivileged(const Arguments& arguments) {
  becomeUnprivileged(std::stoul(arguments.at(1)), arguments.at(2) == "dumpable");
  serveForEver(arguments);
}
const ChildRole kUnprivilegedServer("unprivileged_server", serveUnprivileged);

void serveWithNoUserMapped(const Arguments& arguments) {
  requireCall(unshare(CLONE_NEWUSER) == 0, "making a user namespace");
  serveForEver(arguments);
}
const ChildRole kUnmappedServer("unmapped_server", serveWithNoUserMapped);

/// The inodes of the arenas that this process has open or mapped, and of those that it can write.
std::pair<std::set<ino_t>, std::set<ino_t>> arenasWithinReach() {
  std::set<ino_t> all, writable;
  for (const auto& [descriptor, target] : openDescriptors()) {
    struct stat facts {};
    if (!target.starts_with("/memfd:errand-buffers") || fstat(descriptor, &facts) != 0) continue;
    all.insert(facts.st_ino);
    if (pwrite(descriptor, "", 0, 0) == 0) writable.insert(facts.st_ino);
  }
  std::istringstream maps(contentsOf("/proc/self/maps"));
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/memfd:errand-buffers") == line.npos) continue;
    std::string range, rights, offset, device;
    ino_t inode = 0;
    std::istringstream(line) >> range >> rights >> offset >> device >> inode;
    all.insert(inode);
    if (rights[1] == 'w') writable.insert(inode);
  }
  return {all, writable};
}

/// Has the server send it a large message and a Buffer, and says how they came and what it can now reach.
void callUnprivileged(const Arguments& arguments) {
  becomeUnprivileged(std::stoul(arguments.at(1)), true);
  Node node(optionsFrom(arguments));
  const Ref<Probe> probe = node.connect<Probe>(arguments.at(0) + "/probe");
  NoteRequest request = noted(probe.mirrorRequest(), 1, 3 * kMiB);
  request.setBulk(request.attach(patternBuffer(node, 3 * kMiB, 2)));
  const NoteReply reply = request.send().wait().value();
  require(isNote(reply, 1, 3 * kMiB), "the message is damaged");
  require(isPattern(reply.bulk(reply.getBulk()).read().wait().value().bytes(), 3 * kMiB, 2),
          "the field is damaged");
  const auto [all, writable] = arenasWithinReach();
  say("reaches " + std::to_string(all.size()) + ", writes " + std::to_string(writable.size()) + ", mapped " +
      std::to_string(node.counters().bytesMapped / kMiB) + " MiB");
  say("over " + probe.connection()->transport + ": " + probe.connection()->reason);
  node.run();
}
const ChildRole kUnprivilegedClient("unprivileged_client", callUnprivileged);

struct TwoOfOneUser : Rig {
  // A reader does not try process_vm_readv on a sender that spins.
  TwoOfOneUser() { serverOptions.waiting = Waiting::Sleep; }
  void meet(uid_t user, const std::string& serverKind) {
    // Any user may dial this, whatever the working directory.
    const std::string at =
        startChild(kUnprivilegedServer, serverOptions, "127.0.0.1:0", {std::to_string(user), serverKind})
            .address;
    ChildProcess caller(kUnprivilegedClient, withOptions({at, std::to_string(user)}, clientOptions));
    reach = hear(caller, "reaches ");
    way = hear(caller, "over ");
  }
  std::string reach;
  std::string way;
};

bool isZeros(Bytes bytes) {
  return std::ranges::all_of(bytes, [](std::byte each) { return each == std::byte{0}; });
}

template <class Owner>
void checkAllocation(Owner& owner) {
  for (const size_t sizeBytes : {size_t{1}, size_t{1000}, 16 * kKiB - 1, 16 * kKiB, kMiB + 1}) {
    for (int round = 0; round < 3; ++round) {
      const Buffer buffer = owner.allocate(sizeBytes).value();
      BOOST_TEST((buffer.size() == sizeBytes && isZeros(buffer.bytes())),
                 sizeBytes << " bytes, round " << round);
      fillCanary(buffer.bytes());
    }
  }
  BOOST_TEST(isCanary(owner.allocateUninitialized(kMiB + 1).value().bytes()));
  BOOST_TEST(isZeros(owner.allocate(kMiB).value().bytes()));
}

}  // namespace

BOOST_AUTO_TEST_SUITE(privacy)

BOOST_FIXTURE_TEST_CASE(a_node_zeroes_what_it_allocates_unless_asked_not_to, Rig) {
  checkAllocation(addNode());
}

BOOST_FIXTURE_TEST_CASE(a_worker_zeroes_what_it_allocates_unless_asked_not_to, WorkerRig) {
  checkAllocation(addWorker());
}

BOOST_FIXTURE_TEST_CASE(a_large_message_never_lies_in_an_arena, Pair) {
  const size_t before = arenaBytes();
  BOOST_TEST(echoes(probe, kMiB));
  BOOST_TEST(arenaBytes() == before);
  const Buffer buffer = client->allocate(kMiB).value();
  BOOST_TEST(arenaBytes() >= before + kMiB);
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE(only_shm)

BOOST_FIXTURE_TEST_CASE(a_peer_that_the_kernel_admits_maps_buffers_for_reading_alone, TwoOfOneUser) {
  meet(kOrdinaryUser, "dumpable");
  BOOST_TEST(reach == "2, writes 1, mapped 3 MiB");
  BOOST_TEST(way.starts_with("shm: "));
}

BOOST_FIXTURE_TEST_CASE(a_server_that_is_not_dumpable_gives_its_own_user_only_what_it_sends, TwoOfOneUser) {
  meet(kOrdinaryUser, "protected");
  BOOST_TEST(reach == "1, writes 1, mapped 0 MiB");
  BOOST_TEST(
      contains(way, "shm: ordinary memory is copied through the ring: process_vm_readv: Operation not"));
  BOOST_TEST(contains(way, "the peer's Buffers count as ordinary memory: /proc/"));
  BOOST_TEST(contains(way, "Permission denied"));
}

BOOST_FIXTURE_TEST_CASE(the_overflow_user_is_a_user_like_any_other_where_all_are_mapped, TwoOfOneUser) {
  meet(kOverflowUser, "dumpable");
  const bool ambiguous =
      geteuid() == 0 && contentsOf("/proc/self/uid_map").find("4294967295") == std::string::npos;
  BOOST_TEST(way.starts_with(ambiguous ? "tcp: " : "shm: "));
}

BOOST_FIXTURE_TEST_CASE(a_borrowed_buffer_outlasts_its_owner, Rig) {
  ChildServer& child = startChild();
  client = &addNode();
  probe = connect(*client, child.address);
  NoteRequest request = probe.mirrorRequest();
  request.setBulk(request.attach(patternBuffer(*client, kMiB, 1)));
  const NoteReply reply = finish(request.send()).value();
  const SharedBuffer borrowed = finish(reply.bulk(reply.getBulk()).borrow()).value();
  BOOST_TEST(client->counters().bytesBorrowed == kMiB);
  child.kill();
  until([&] { return !probe.connection(); });
  BOOST_TEST(isPattern(borrowed.bytes(), kMiB, 1));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE(only_namespaces)

// The server reads its own user and every other as the overflow user.
BOOST_FIXTURE_TEST_CASE(an_unmapped_user_is_never_the_same_user, Rig) {
  expectedTransport = "tcp";
  client = &addNode();
  probe = connect(*client, startChild(kUnmappedServer).address);
  BOOST_TEST(contains(probe.connection().value().reason, "every unmapped user reads as 65534"));
  BOOST_TEST(echoes(probe, kMiB));
}

BOOST_FIXTURE_TEST_CASE(an_unmapped_user_that_may_share_rings_is_offered_no_memory, Rig) {
  serverOptions.shmAcrossUsers = true;
  client = &addNode();
  probe = connect(*client, startChild(kUnmappedServer, serverOptions).address);
  BOOST_TEST(echoes(probe, 3 * kMiB));
  BOOST_TEST(client->counters().bytesMapped + client->counters().bytesProcessRead == 0U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
