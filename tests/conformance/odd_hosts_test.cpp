// Hosts that close their standard descriptors, lock their memory, or run on a kernel that lacks something.
#include <support/own_process.h>

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "rig.h"

namespace errand::test {
namespace {

/// A client and a server in a child process, where Boost.Test is not at hand.
struct NodesOfAChild {
  NodesOfAChild(const Options& options, const std::string& at) : server(options), client(options) {
    server.publish("probe", server.spawn<Prober>());
    probe = client.connect<Probe>(server.listen(at) + "/probe");
  }

  template <class T>
  Result<T> finish(Pending<T>& pending) {
    while (!pending.ready()) {
      client.progress();
      server.progress();
    }
    return pending.wait();
  }

  /// Sends a large message and a Buffer there and back.
  void exchange() {
    NoteRequest request = noted(probe.mirrorRequest(), 1, kMiB);
    request.setBulk(request.attach(patternBuffer(client, kMiB, 2)));
    PendingNote call = request.send();
    const NoteReply reply = finish(call).value();
    Pending<Buffer> field = reply.bulk(reply.getBulk()).read();
    require(isNote(reply, 1, kMiB) && isPattern(finish(field).value().bytes(), kMiB, 2),
            "a reply is damaged");
    require(probe.connection()->transport == transportUnderTest(),
            "it fell back: " + probe.connection()->reason);
  }

  Node server;
  Node client;
  Ref<Probe> probe;
};

/// Closes all three for as long as it exists.
struct NoStandardDescriptors : detail::Immovable {
  NoStandardDescriptors() {
    for (const int descriptor : {0, 1, 2}) close(descriptor);
  }
  ~NoStandardDescriptors() {
    for (const int descriptor : {1, 2}) dup2(output.get(), descriptor);
  }
  static void check() {
    for (const int descriptor : {0, 1, 2}) {
      char target[100] = "";
      const bool vacant = readlink(("/proc/self/fd/" + std::to_string(descriptor)).c_str(), target, 99) < 0;
      require(vacant, std::to_string(descriptor) + " is " + target);
    }
  }
  const detail::Fd output{fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3)};
};

void runWithoutStandardDescriptors(const Arguments& arguments) {
  const NoStandardDescriptors closed;
  NodesOfAChild nodes(optionsFrom(arguments), arguments.at(0));
  nodes.exchange();
  NoStandardDescriptors::check();
  nodes.exchange();
}
const ChildRole kWithoutStandardDescriptors("without_standard_descriptors", runWithoutStandardDescriptors);

void runWithoutWipeOnFork(const Arguments& arguments) {
  refuseAdvice(MADV_WIPEONFORK, EINVAL);
  auto nodes = std::make_unique<NodesOfAChild>(optionsFrom(arguments), arguments.at(0));
  nodes->exchange();
  Buffer kept = patternBuffer(nodes->client, kMiB, 3);
  const auto forkAndCheck = [&] {
    const pid_t child = fork();
    if (child == 0) {
      const bool refused = !thrownBy([&] { nodes->client.progress(); }) &&
                           !thrownBy([&] { nodes->probe.echoRequest(); }) && !nodes->client.allocate(kMiB);
      kept = {};
      nodes.reset();
      _exit(refused ? 0 : 1);
    }
    int status = -1;
    requireCall(waitpid(child, &status, 0) == child, "waitpid");
    require(status == 0, "a forked child was not noticed");
  };
  forkAndCheck();

  // Another thread is not another process.
  Buffer passed = nodes->client.allocate(kMiB).value();
  const uint64_t before = nodes->client.gauges().bufferBytes;
  std::thread([&] { passed = {}; }).join();
  require(nodes->client.gauges().bufferBytes == before - kMiB, "a thread was taken for a forked child");
  forkAndCheck();
  nodes->exchange();
  require(isPattern(kept.bytes(), kMiB, 3), "a forked child cleared a Buffer");

  refuseSystemCall(SYS_getpid, EPERM);
  require(thrownBy([&] { nodes->probe.echoRequest(); }).ok(), "each check costs a system call");
  _exit(0);
}
const ChildRole kWithoutWipeOnFork("without_wipe_on_fork", runWithoutWipeOnFork);

struct OddHosts : Rig {
  Verdict endsWell(const ChildRole& role, const Arguments& extra = {}) {
    Arguments arguments{freshAddress()};
    arguments.insert(arguments.end(), extra.begin(), extra.end());
    ChildProcess child(role, withOptions(arguments, serverOptions));
    until([&] { return child.ending().has_value(); });
    Verdict result(*child.ending() == 0);
    result.message() << "it ended with " << *child.ending() << ": " << child.output();
    return result;
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(odd_hosts, OddHosts)

BOOST_AUTO_TEST_CASE(no_descriptor_is_0_1_or_2) { BOOST_TEST(endsWell(kWithoutStandardDescriptors)); }

BOOST_AUTO_TEST_CASE(a_forked_child_is_noticed_where_the_kernel_cannot_wipe_a_page) {
  serverOptions.bufferCacheBytes = 0;
  BOOST_TEST(endsWell(kWithoutWipeOnFork));
}

BOOST_AUTO_TEST_SUITE_END()

// A sanitizer ignores mlockall, which would commit its own terabytes.
#ifndef ERRAND_TEST_SANITIZED
namespace {

size_t kibibytesOf(const std::string& name) {
  const std::string status = contentsOf("/proc/self/status");
  return std::stoull(status.substr(status.find(name + ":") + name.size() + 1));
}

/// Leaves the process as an ordinary user's is: with no CAP_IPC_LOCK, and the usual RLIMIT_MEMLOCK.
void limitLocking() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct none[2] = {};
  requireCall(syscall(SYS_capset, &header, none) == 0, "capset");
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_max, 8 * kMiB);
  requireCall(setrlimit(RLIMIT_MEMLOCK, &limit) == 0, "setrlimit");
}

/// The second argument says when it locks.
void runLocked(const Arguments& arguments) {
  const std::string& when = arguments.at(1);
  if (when == "limited") limitLocking();
  if (when != "after") requireCall(mlockall(MCL_FUTURE) == 0, "mlockall");
  NodesOfAChild nodes(optionsFrom(arguments), arguments.at(0));
  nodes.exchange();
  // Past the cache, so that its pages are given up at once.
  require(nodes.client.allocate(64 * kMiB).ok(), "a large Buffer was refused");
  // Without the right, it fails for the size of the address space alone.
  if (when == "after") requireCall(mlockall(MCL_CURRENT | MCL_FUTURE) == 0 || errno == ENOMEM, "mlockall");
  nodes.exchange();
  require(nodes.client.counters().bytesMapped > 0,
          "no Buffer was mapped: " + nodes.probe.connection()->reason);
  require(kibibytesOf("RssShmem") < 32 * kKiB, std::to_string(kibibytesOf("RssShmem")) + " KiB is committed");
}
const ChildRole kLocked("locked", runLocked);

}  // namespace

BOOST_AUTO_TEST_SUITE(only_shm)

BOOST_FIXTURE_TEST_CASE(mlockall_commits_neither_a_nodes_arena_nor_its_peers, OddHosts) {
  // So that a failure does not take all of the machine's memory.
  serverOptions.maxBufferBytes = 256 * kMiB;
  serverOptions.bufferCacheBytes = 8 * kMiB;
  for (const char* when : {"before", "after", "limited"}) {
    BOOST_TEST_INFO(when);
    BOOST_TEST(endsWell(kLocked, {when}));
  }
}

BOOST_AUTO_TEST_SUITE_END()
#endif

}  // namespace errand::test
