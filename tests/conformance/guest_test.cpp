// Errand leaves its host's process as it found it.
#include <support/own_process.h>

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <sstream>

#include "rig.h"

namespace errand::test {
namespace {

/// The lines of /proc/PID/status that start with one of `names`.
std::string statusLines(pid_t process, std::initializer_list<std::string_view> names) {
  std::istringstream status(contentsOf("/proc/" + std::to_string(process) + "/status"));
  std::string lines;
  for (std::string line; std::getline(status, line);) {
    for (const std::string_view name : names) lines += line.starts_with(name) ? line + "\n" : "";
  }
  return lines;
}

/// In a new process, so that nothing has been set up by earlier tests: calls that succeed and that fail, and
/// then calls to a peer that has gone.
void behave(const Arguments& arguments) {
  std::signal(SIGPIPE, SIG_DFL);
  const auto traits = [] { return statusLines(getpid(), {"Threads", "SigCgt", "SigIgn", "SigBlk"}); };
  const std::string traitsBefore = traits();
  const auto descriptorsBefore = openDescriptors();
  {
    auto server = std::make_unique<Node>(testOptions());
    Node client(testOptions());
    const Local<Prober> actor = server->spawn<Prober>();
    actor->onScript = [](NoteCall) -> Task<> { throw std::runtime_error("as planned"); };
    server->publish("probe", actor);
    const Ref<Probe> probe = client.connect<Probe>(server->listen(arguments.at(0)) + "/probe");
    const auto answered = [&](PendingNote call) {
      while (!call.ready()) {
        client.progress();
        if (server) server->progress();
      }
      return call.wait().ok();
    };
    probe.scriptRequest().sendOneWay();
    probe.echoRequest().send().then([](Result<NoteReply>) { throw std::runtime_error("as planned"); });
    require(answered(noted(probe.echoRequest(), 1, kMiB).send()), "a call failed");
    require(probe.connection()->transport == transportUnderTest(), "the wrong transport is in use");

    require(traits() == traitsBefore, "threads or signals went from " + traitsBefore + " to " + traits());
    require(contentsOf("/proc/self/maps").find("/dev/shm") == std::string::npos, "/dev/shm is mapped");
    for (const auto& [descriptor, target] : openDescriptors()) {
      if (descriptorsBefore.contains(descriptor)) continue;
      require((fcntl(descriptor, F_GETFD) & FD_CLOEXEC) != 0, target + " is not close-on-exec");
      require(!target.starts_with("/dev/shm"), target + " is open");
    }
    while (!server->arm()) server->progress();
    server.reset();
    require(!answered(noted(probe.echoRequest(), 2, 100 * kKiB).send()), "a node that has gone answered");
  }
  require(openDescriptors() == descriptorsBefore, "a descriptor was left open");
}
const ChildRole kGuest("guest", behave);

}  // namespace

BOOST_FIXTURE_TEST_SUITE(guest, Rig)

BOOST_AUTO_TEST_CASE(no_thread_signal_handler_output_shared_file_or_leaked_descriptor) {
  ChildProcess child(kGuest, {freshAddress()});
  until([&] { return child.ending().has_value(); });
  BOOST_TEST(*child.ending() == 0);
  BOOST_TEST(child.output() == "");
}

BOOST_AUTO_TEST_CASE(a_log_sink_hears_of_failures_that_nobody_else_would) {
  logTo(serverOptions, logged);
  start();
  actor->onScript = [](NoteCall) -> Task<> { throw std::runtime_error("out of cheese"); };
  probe.scriptRequest().sendOneWay();
  BOOST_TEST(echoes(probe));
  BOOST_TEST(contains(logged, "a one-way call to script failed: out of cheese"));
}

BOOST_AUTO_TEST_CASE(an_idle_server_is_asleep) {
  Options options = testOptions();
  options.peerTimeout = scaled(100ms);
  ChildServer& child = startChild(kServer, options);
  probe = connect(addNode(), child.address);
  untilEchoes(probe);
  const auto activity = [&] {
    return statusLines(child.pid(), {"State", "voluntary_ctxt", "nonvoluntary_ctxt"});
  };
  // For longer than several of its heartbeats.
  until([&] {
    const std::string before = activity();
    runFor(options.peerTimeout);
    return before == activity() && before.find("sleeping") != before.npos;
  });
  BOOST_TEST(probe.connection().has_value());
}

BOOST_AUTO_TEST_CASE(a_forked_child_cannot_harm_its_parent) {
  start();
  Buffer buffer = patternBuffer(*client, kMiB, 1);
  NoteRequest request = probe.holdRequest();
  request.setBulk(request.attach(patternBuffer(*client, kMiB, 2)));
  PendingNote call = request.send();
  until([&] { return actor->holding() == 1; });
  NoteRequest unsent = probe.echoRequest();

  const pid_t child = fork();
  if (child == 0) {
    const bool refused = !thrownBy([&] { client->progress(); }) && !thrownBy([&] { probe.echoRequest(); }) &&
                         !thrownBy([&] { (void)unsent.send(); });
    call.cancel();
    buffer = {};
    call = {};
    probe = {};
    actor = {};
    destroy(*client);
    destroy(*server);
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  BOOST_REQUIRE(waitpid(child, &status, 0) == child);
  BOOST_TEST(status == 0);

  runFor(1ms);
  actor->releaseAll();
  const NoteReply reply = finish(call).value();
  BOOST_TEST(isPattern(finish(reply.bulk(reply.getBulk()).read()).value().bytes(), kMiB, 2));
  BOOST_TEST(isPattern(buffer.bytes(), kMiB, 1));
  BOOST_TEST(echoes(connect(addNode(), address)));
}

BOOST_AUTO_TEST_CASE(a_forked_child_does_not_keep_connections_or_listeners_alive) {
  start();
  int ends[2];
  BOOST_REQUIRE(pipe2(ends, O_CLOEXEC) == 0);
  const pid_t child = fork();
  if (child == 0) {
    close(ends[1]);
    char byte = 0;
    _exit(static_cast<int>(read(ends[0], &byte, 1)));
  }
  destroy(*server);
  until([&] { return !probe.connection(); });
  BOOST_TEST(failed(finish(probe.echoRequest().send()), ErrorCode::Disconnected, Delivery::NotDelivered));
  for (const int end : ends) close(end);
  BOOST_TEST(waitpid(child, nullptr, 0) == child);
}

BOOST_AUTO_TEST_CASE(a_shortage_of_descriptors_is_explained_and_passes) {
  logTo(serverOptions, logged);
  start();
  bool unhindered = false;
  for (size_t spare = 0; !unhindered; ++spare) {
    BOOST_REQUIRE(spare < 50U);
    logged.clear();
    Node& node = addNode();
    std::optional<DescriptorShortage> shortage(spare);
    const Ref<Probe> late = node.connect<Probe>(address + "/probe");
    PendingNote call = noted(late.echoRequest(), 1, 300 * kKiB).send();
    until([&] { return call.ready() || contains(logged, "accept: Too many open files"); });
    BOOST_TEST(echoes(probe));
    const bool hindered = !call.ready();
    shortage.reset();

    const Result<NoteReply> reply = finish(call);
    if (!reply) BOOST_TEST(contains(reply.error().message(), "Too many open files"));
    BOOST_TEST(echoes(late));
    const ConnectionInfo connection = late.connection().value();
    const bool fellBack = connection.transport != expectedTransport;
    if (fellBack) BOOST_TEST(contains(connection.reason, "Too many open files"));
    unhindered = reply && !hindered && !fellBack;
    BOOST_TEST((spare > 0 || !unhindered));
    destroy(node);
    until([&] { return server->gauges().connections == 1; });
  }
  const DescriptorShortage shortage(0);
  BOOST_TEST(
      failed(thrownBy([] { const Node node(testOptions()); }), ErrorCode::Overloaded, "Too many open files"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
