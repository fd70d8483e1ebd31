// How large values move over RDMA, and what that asks of memory and of the process.
#include <fcntl.h>
#include <linux/capability.h>
#include <nic/control.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <set>

#include "sink.h"

namespace errand::test {
namespace {

constexpr size_t kLargeBytes = 512 * kKiB;

/// Fresh pages, in place of any that were at `at`.
MutableBytes mapPages(size_t sizeBytes, void* at = nullptr) {
  void* pages = mmap(at, sizeBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0), -1, 0);
  BOOST_REQUIRE(pages != MAP_FAILED);
  return {static_cast<std::byte*>(pages), sizeBytes};
}

void giveUpPrivileges() {
  // The NIC model joins only processes of one user, so there it is enough to lose the capabilities.
  constexpr uid_t kNobody = 65534;
  if (geteuid() == 0 && !nic_model::present() && setuid(kNobody) != 0) throw std::runtime_error("setuid");
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
  if (syscall(SYS_capset, &header, none) != 0) throw std::runtime_error("capset");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}

/// Serves under the RLIMIT_MEMLOCK in its second argument. `script` replies with its connection's reason.
const ChildRole kLimitedServer("limited_server", [](const Arguments& arguments) {
  const rlimit limit{std::stoul(arguments.at(1)), std::stoul(arguments.at(1))};
  if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0) throw std::runtime_error("setrlimit");
  giveUpPrivileges();
  Node node(optionsFrom(arguments));
  const Local<Prober> actor = node.spawn<Prober>();
  actor->onScript = [&](NoteCall call) {
    call.fail(ErrorCode::Failed, node.connections().at(0).reason);
    return Task<>();
  };
  announce(node, actor, arguments);
  node.run();
});

Verdict mirrors(Rig& rig, const Ref<Probe>& target, size_t sizeBytes) {
  const std::vector<std::byte> source = pattern(sizeBytes, sizeBytes);
  std::vector<std::byte> back(sizeBytes);
  NoteRequest request = target.mirrorRequest();
  request.setBulk(request.attach(Bytes(source)));
  const Result<NoteReply> reply = rig.finish(request.receiveInto(&Note::Reader::getBulk, back).send());
  return verdict(reply && back == source, reply.status());
}

std::set<int> descriptorsKeptAcrossExec() {
  std::set<int> kept;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int descriptor = std::stoi(entry.path().filename());
    if (fcntl(descriptor, F_GETFD) == 0) kept.insert(descriptor);
  }
  return kept;
}

BOOST_AUTO_TEST_SUITE(only_rdma)
BOOST_FIXTURE_TEST_SUITE(memory, Sink)

BOOST_AUTO_TEST_CASE(large_values_move_by_rdma_read_with_no_copy) {
  open();
  const uint64_t framesBefore = server->counters().framesReceived;
  std::vector<std::byte> from(kMiB + 64 * kKiB + 1);
  std::vector<std::byte> into(from.size());
  BOOST_TEST(moves(from, into));
  BOOST_TEST(server->counters().bytesRdmaRead == from.size());
  BOOST_TEST(server->counters().framesReceived - framesBefore < 5U);

  BOOST_TEST(echoes(probe, kLargeBytes));
  BOOST_TEST(server->counters().bytesRdmaRead >= from.size() + kLargeBytes);
  BOOST_TEST(client->counters().bytesRdmaRead >= kLargeBytes);
  BOOST_TEST(server->counters().bytesStaged + client->counters().bytesStaged == 0U);
}

BOOST_AUTO_TEST_CASE(buffers_and_registered_regions_are_pinned_once_and_other_memory_each_time) {
  open();
  std::vector<std::byte> from(256 * kKiB);
  const auto pinsInThreeMoves = [&](MutableBytes into) {
    const uint64_t before = server->counters().rdmaRegistrations;
    for (int i = 0; i < 3; ++i) BOOST_TEST(moves(from, into));
    return server->counters().rdmaRegistrations - before;
  };
  BOOST_TEST(pinsInThreeMoves(server->allocate(from.size())->bytes()) == 1U);
  // The pool hands out the same pages again.
  BOOST_TEST(pinsInThreeMoves(server->allocate(from.size())->bytes()) == 0U);

  std::vector<std::byte> own(2 * from.size());
  Registration registration = server->registerMemory(own).value();
  BOOST_TEST(pinsInThreeMoves(MutableBytes(own).first(from.size())) == 1U);
  BOOST_TEST(pinsInThreeMoves(MutableBytes(own).last(from.size())) == 0U);
  registration = {};
  BOOST_TEST(pinsInThreeMoves(MutableBytes(own).first(from.size())) == 3U);
}

BOOST_AUTO_TEST_CASE(the_private_memory_that_large_messages_land_in_is_pinned_once) {
  start();
  const auto pinsForACall = [&] {
    const uint64_t before = server->counters().rdmaRegistrations;
    actor->onScript = [](NoteCall) -> Task<> { return {}; };
    BOOST_TEST(succeeded(finish(noted(probe.scriptRequest(), 1, 512 * kKiB).send())));
    untilAtRest();
    return server->counters().rdmaRegistrations - before;
  };
  BOOST_TEST(pinsForACall() >= 1U);
  BOOST_TEST(pinsForACall() == 0U);
}

BOOST_AUTO_TEST_CASE(memory_cannot_be_registered_twice_and_a_registration_may_outlive_its_node) {
  open();
  std::vector<std::byte> from(256 * kKiB);
  std::vector<std::byte> own(from.size());
  const Registration registration = server->registerMemory(own).value();
  BOOST_TEST(failed(server->registerMemory(Bytes(own).last(1)), ErrorCode::InvalidArgument, "overlaps"));
  BOOST_TEST(failed(server->registerMemory(server->allocate(kMiB)->bytes()), ErrorCode::InvalidArgument));
  BOOST_TEST(moves(from, own));
  actor = {};
  destroy(*server);
}

BOOST_AUTO_TEST_CASE(an_address_that_is_unmapped_and_mapped_again_gives_its_new_pages) {
  open();
  const MutableBytes from = mapPages(kLargeBytes);
  const MutableBytes into = mapPages(kLargeBytes);
  for (const bool registered : {false, false, true, true, false}) {
    {
      const Registration source = registered ? client->registerMemory(from).value() : Registration();
      const Registration target = registered ? server->registerMemory(into).value() : Registration();
      BOOST_TEST(moves(from, into));
    }
    for (const MutableBytes pages : {from, into}) mapPages(pages.size(), pages.data());
  }
  BOOST_TEST(server->counters().bytesRdmaRead == 5 * kLargeBytes);
  for (const MutableBytes pages : {from, into}) munmap(pages.data(), pages.size());
}

BOOST_AUTO_TEST_CASE(a_buffer_whose_pages_the_pool_gave_up_is_pinned_afresh) {
  serverOptions.bufferCacheBytes = 0;
  open();
  std::vector<std::byte> from(256 * kKiB);
  const uint64_t before = server->counters().rdmaRegistrations;
  for (int i = 0; i < 3; ++i) BOOST_TEST(moves(from, server->allocate(from.size())->bytes()));
  BOOST_TEST(server->counters().rdmaRegistrations - before == 3U);
}

BOOST_AUTO_TEST_CASE(a_fork_during_a_transfer_harms_nothing) {
  open();
  std::vector<std::byte> from(kMiB);
  std::vector<std::byte> into(from.size());
  Registration registration = server->registerMemory(into).value();
  BOOST_TEST(moves(from, into));

  // The offer is out, and both ranges are pinned.
  fillPattern(from, 1);
  const uint64_t pins = client->counters().rdmaRegistrations;
  pause(*server);
  PendingNote call = offer(from);
  until([&] { return client->counters().rdmaRegistrations > pins; });
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::raise(SIGSTOP);
    fillCanary(from);
    registration = {};
    destroy(*server);
    destroy(*client);
    _exit(0);
  }
  int status = -1;
  BOOST_REQUIRE(waitpid(child, &status, WUNTRACED) == child);
  // This would part the parent from its pinned pages, had they been left shared with the child.
  fillCanary(into);
  kill(child, SIGCONT);
  BOOST_TEST((waitpid(child, &status, 0) == child && status == 0));

  resume(*server);
  BOOST_TEST(succeeded(finish(call)));
  BOOST_TEST(isPattern(into, into.size(), 1));
  BOOST_TEST(moves(from, into));
}

BOOST_AUTO_TEST_CASE(past_the_budget_transfers_are_copied_and_the_reason_names_it) {
  clientOptions.maxPinnedBytes = kMiB;
  open();
  std::vector<std::byte> from(kMiB);
  std::vector<std::byte> into(from.size());
  BOOST_TEST(probe.connection()->reason == "");
  BOOST_TEST(moves(from, into));
  BOOST_TEST(server->counters().bytesStaged == from.size());
  BOOST_TEST(client->counters().rdmaPinFailures > 0U);
  BOOST_TEST(contains(probe.connection()->reason, "maxPinnedBytes (1.0 MiB)"));

  BOOST_TEST(moves(MutableBytes(from).first(256 * kKiB), MutableBytes(into).first(256 * kKiB)));
  BOOST_TEST(server->counters().bytesRdmaRead == 256 * kKiB);
}

BOOST_AUTO_TEST_CASE(idle_buffers_make_way_within_the_budget) {
  serverOptions.maxPinnedBytes = kMiB;
  open();
  std::vector<std::byte> from(256 * kKiB);
  std::vector<Buffer> buffers;
  for (int i = 0; i < 5; ++i)
    BOOST_TEST(moves(from, buffers.emplace_back(server->allocate(from.size()).value()).bytes()));
  BOOST_TEST(server->counters().bytesRdmaRead == 5 * from.size());
}

BOOST_AUTO_TEST_CASE(under_a_low_memlock_limit_an_ordinary_user_copies_and_is_told_why) {
  const ChildServer& child =
      startChild(kLimitedServer, testOptions(), freshAddress(), {std::to_string(kMiB)});
  const Ref<Probe> limited = connect(addNode(), child.address);
  BOOST_TEST(mirrors(*this, limited, kMiB));
  BOOST_TEST(failed(finish(limited.scriptRequest().send()), ErrorCode::Failed, "RLIMIT_MEMLOCK (1.0 MiB)"));
}

BOOST_AUTO_TEST_CASE(under_a_tiny_memlock_limit_the_connection_uses_tcp_and_says_why) {
  expectedTransport = "tcp";
  ChildServer& child = startChild(kLimitedServer, testOptions(), freshAddress(), {std::to_string(32 * kKiB)});
  const Ref<Probe> limited = connect(addNode(), child.address);
  BOOST_TEST(contains(limited.connection()->reason, "RLIMIT_MEMLOCK (32.0 KiB)"));
  BOOST_TEST(mirrors(*this, limited, kLargeBytes));
  BOOST_TEST(child.output() == "listening on " + child.address + "\n");
}

BOOST_AUTO_TEST_CASE(no_descriptor_survives_exec) {
  const std::set<int> before = descriptorsKeptAcrossExec();
  open();
  BOOST_TEST(echoes(probe, kLargeBytes));
  BOOST_TEST(descriptorsKeptAcrossExec() == before);
}

BOOST_AUTO_TEST_CASE(an_idle_node_sleeps_until_a_message_wakes_it) {
  open();
  BOOST_TEST(echoes(probe));
  pollfd descriptor{server->descriptor(), POLLIN, 0};
  until([&] { return !turn() && server->arm() && poll(&descriptor, 1, 200) == 0; });

  // No timer can be what wakes it: the earliest is further off than this waits.
  pause(*server);
  PendingNote call = probe.echoRequest().send();
  client->progress();
  BOOST_TEST(poll(&descriptor, 1, static_cast<int>(patience() / 4 / 1ms)) == 1);
  resume(*server);
  BOOST_TEST(succeeded(finish(call)));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
