// The model between processes, across fork, and at scale.

#include <sys/resource.h>
#include <sysexits.h>
#include <unistd.h>

#include <deque>
#include <filesystem>

#include "rig.h"

namespace rig {
namespace {

// Connects to the queue pair of the other process, and returns where its memory is.
ibv_sge meet(const Child& other, const Host& host, ibv_qp* qp) {
  for (uint64_t value : {uint64_t{qp->qp_num}, host.range(0, 0).addr, uint64_t{host.mr->rkey}})
    other.tell(value);
  host.connect(qp, other.hear());
  ibv_sge remote{other.hear(), 0, static_cast<uint32_t>(other.hear())};
  other.tell(0);
  other.hear();
  return remote;
}

size_t entriesIn(const char* directory) {
  return std::distance(std::filesystem::directory_iterator(directory), {});
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(processes, Fixture)

BOOST_AUTO_TEST_CASE(a_forked_child_opens_its_own_context_and_serves_64_mib) {
  constexpr uint32_t kBytes = 64 << 20;
  Host host({.memoryBytes = kBytes});
  ibv_qp* qp = host.makeRc();
  Child child([&](Child& parent) {
    Host own({.memoryBytes = kBytes + 1});
    std::copy(host.memory.begin(), host.memory.end(), own.memory.begin() + 1);
    ibv_qp* ownQp = own.makeRc();
    meet(parent, own, ownQp);
    own.receive(ownQp, own.range(0, 1));
    check(own.await().status == IBV_WC_SUCCESS, "receiving");
    _exit(0);  // At once: the acknowledgement must have left already.
  });
  ibv_sge remote = meet(child, host, qp);
  ++remote.addr;
  std::vector<uint8_t> expected = host.memory;
  std::ranges::fill(host.memory, 0);
  post(qp, {IBV_WR_RDMA_READ, host.range(0, kBytes), remote});
  BOOST_TEST(host.await().status == IBV_WC_SUCCESS);
  BOOST_CHECK(host.memory == expected);
  post(qp, {});
  BOOST_TEST(host.await().status == IBV_WC_SUCCESS);
  BOOST_TEST(child.wait() == 0);
}

BOOST_AUTO_TEST_CASE(a_killed_peer_exhausts_the_retries_though_its_child_lives_on) {
  Child child([](Child& parent) {
    Host own;
    ibv_qp* qp = own.makeRc();
    meet(parent, own, qp);
    parent.hear();
    // It outlives this process, with whatever it inherited, until the test hangs up.
    Child grandchild([&](Child&) { parent.awaitHangUp(); });
    parent.tell(0);
    pause();
  });
  Host host;
  ibv_qp* qp = host.makeRc();
  Work read{IBV_WR_RDMA_READ, host.range(0, 1 << 20), meet(child, host, qp)};
  post(qp, read);
  BOOST_TEST(host.await().status == IBV_WC_SUCCESS);
  child.tell(0);
  child.hear();
  child.kill();
  child.wait();
  post(qp, read);
  BOOST_TEST(host.await().status == IBV_WC_RETRY_EXC_ERR);
}

BOOST_AUTO_TEST_CASE(children_that_exit_or_exec_leave_a_transfer_alone) {
  Pair pair;
  pair.a.set("bytes_per_second", 10 << 20);
  post(pair.aQp, {IBV_WR_RDMA_READ, pair.a.range(0, 1 << 20), pair.b.range(0, 0)});
  BOOST_TEST(Child([&](Child&) { close(pair.a.context->cmd_fd); }).wait() == 0);
  BOOST_TEST(Child([](Child&) { check(execlp("true", "true", nullptr) == 0, "exec"); }).wait() == 0);
  BOOST_TEST(pair.a.await().status == IBV_WC_SUCCESS);
  BOOST_CHECK(pair.a.memory == pair.b.memory);
}

BOOST_AUTO_TEST_CASE(a_child_that_uses_its_parents_context_is_ended) {
  Pair pair;
  Child child([&](Child&) {
    nic_model::set("violations", "exit");
    ibv_destroy_qp(pair.aQp);
  });
  BOOST_TEST(child.wait() == EX_SOFTWARE);
  BOOST_TEST(pair.run({.opcode = IBV_WR_RDMA_WRITE}) == IBV_WC_SUCCESS);
}

BOOST_AUTO_TEST_CASE(three_hundred_contexts_talk_rest_and_leave_nothing_behind) {
  size_t descriptors = entriesIn("/proc/self/fd");
  {
    Host hub({.cqEntries = 1000});
    std::deque<Host> peers;
    for (uint32_t i = 0; i < 300; ++i) {
      Host& peer = peers.emplace_back(HostOptions{.memoryBytes = 100});
      ibv_qp* hubQp = hub.makeRc();
      ibv_qp* peerQp = peer.makeRc();
      hub.connect(hubQp, peerQp->qp_num);
      peer.connect(peerQp, hubQp->qp_num);
      hub.receive(hubQp, hub.range(i * 100, 100));
      post(peerQp, {.local = peer.range(0, 100)});
    }
    for (const Host& peer : peers) BOOST_TEST(peer.await().status == IBV_WC_SUCCESS);
    for (uint32_t i = 0; i < 300; ++i) BOOST_CHECK(hub.bytes(i * 100, 100) == peers[i].memory);

    // Resting means going to sleep again and again, which a spinning thread never does.
    auto sleeps = [] {
      rusage process{};
      rusage thread{};
      getrusage(RUSAGE_SELF, &process);
      getrusage(RUSAGE_THREAD, &thread);
      return process.ru_nvcsw - thread.ru_nvcsw;
    };
    long before = sleeps();
    waitUntil([&] { return sleeps() > before + 50; });
  }
  BOOST_TEST(entriesIn("/proc/self/fd") == descriptors);
  waitUntil([] { return entriesIn("/proc/self/task") == 1; });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace rig
