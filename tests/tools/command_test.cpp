#include <arpa/inet.h>
#include <sched.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <sstream>

#include "echo.errand.h"
#include "pattern.h"
#include "program.h"

namespace errand::test {
namespace {

using cli::Pattern;

const std::string kTime = "[0-9.]+(ns|us|ms|s)";
const std::string kAboveZero = "([1-9][0-9]*(\\.[0-9]+)?|0\\.0*[1-9][0-9]*)";

struct Served {
  explicit Served(Words flags = {"--listen", "127.0.0.1:0"}, Words environment = {})
      : server((flags.insert(flags.begin(), {"errand", "serve"}), flags), std::move(environment)) {}

  Program server;
  std::string address = server.address();
};

/// A port that refuses connections, and that nobody else can take meanwhile.
struct DeadPort {
  DeadPort() {
    sockaddr_in bound{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    auto* generic = reinterpret_cast<sockaddr*>(&bound);
    socklen_t length = sizeof bound;
    BOOST_REQUIRE(bind(holder, generic, length) == 0 && getsockname(holder, generic, &length) == 0);
    address = "127.0.0.1:" + std::to_string(ntohs(bound.sin_port));
  }
  ~DeadPort() { close(holder); }

  int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  std::string address;
};

PendingCall<cli::Sink::SinkResults> sendToSink(Node& node, const std::string& address, Bytes data,
                                               Pattern pattern) {
  auto request = node.connect<cli::Sink>(address + "/sink").sinkRequest();
  request.setSeed(pattern.seed);
  request.setWhole(pattern.whole);
  request.setData(request.attach(data));
  return request.send();
}

/// A call that the server has admitted, and that cannot finish until `node` runs again.
struct HeldCall {
  explicit HeldCall(const std::string& address) {
    Pattern{7}.stamp(data);
    call = sendToSink(node, address, data, Pattern{7});
    call.delivered().wait().value();
    BOOST_REQUIRE(!call.ready());
  }

  std::vector<std::byte> data = std::vector<std::byte>(64 << 20);
  Node node{overTcp()};
  PendingCall<cli::Sink::SinkResults> call;
};

/// Right at first, and then wrong in one bit.
class FalteringEcho final : public cli::EchoActor {
 public:
  explicit FalteringEcho(int soundCalls) : soundCalls_(soundCalls) {}

 private:
  Task<> echo(EchoCall call) override {
    call.results().setData(call.params().getData());
    if (soundCalls_-- <= 0) call.results().getData()[40] ^= 1;
    return {};
  }
  int soundCalls_;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(usage)

BOOST_AUTO_TEST_CASE(help_covers_each_subcommand) {
  BOOST_TEST(run({"errand", "--help"}).is(0, "serve.*ping.*info.*bench.*Exit status"));
  for (const std::string name :
       {"serve", "ping", "check", "bench", "list", "describe", "call", "health", "top", "calls"})
    BOOST_TEST(run({"errand", name, "--help"}).is(0, "Usage: errand " + name + ".*Examples"));
  BOOST_TEST(run({"errand", "--version"}).is(0, "^errand [0-9]+\\.[0-9]+"));
}

BOOST_AUTO_TEST_CASE(bad_arguments_are_named_with_what_was_expected) {
  const std::pair<Words, std::string> cases[] = {
      {{}, "expected a subcommand"},
      {{"serf"}, "serf"},
      {{"info", "--loud"}, "--loud"},
      {{"ping"}, "ADDR is required"},
      {{"ping", "localhost"}, "bad address \"localhost\": expected HOST:PORT"},
      {{"ping", "127.0.0.1:0"}, "expected a port from 1"},
      {{"ping", "::1:7000"}, "expected brackets"},
      {{"ping", "unix:", "--count", "0"}, "--count: expected 1 to"},
      {{"ping", "unix:", "--count", "many"}, "--count: expected a whole number.*\"many\""},
      {{"ping", "unix:", "--timeout", "2"}, "--timeout: expected a time with a unit"},
      {{"ping", "unix:", "--timeout", "0s"}, "--timeout: expected a time above 0"},
      {{"serve", "--listen", "127.0.0.1:70000"}, "\"127.0.0.1:70000\": expected a port"},
      {{"bench", ""}, "bad address \"\""},
      {{"bench", "--sizes", "64,1 parsec"}, "--sizes: expected a size.*1 parsec"},
      {{"bench", "--sizes", "1GiB"}, "--sizes: expected 1 B to 128"},
      {{"bench", "--time", "forever"}, "--time: expected at most"},
      {{"bench", "--lines", "unix:"}, "excludes"},
      {{"bench", "--largest", "1m"}, "requires --sweep or --load"},
      {{"bench", "--only", "errand-shm"}, "requires --lines"},
      {{"bench", "--lines", "--only", "errand-udp"}, "no line \"errand-udp\".*errand-tcp:bulk_GBps"},
  };
  for (auto [command, message] : cases) {
    command.insert(command.begin(), "errand");
    const Outcome outcome = run(command);
    BOOST_TEST(outcome.is(2, message));
    BOOST_TEST(outcome.out == "");
  }
}

BOOST_AUTO_TEST_CASE(every_subcommand_refuses_a_bad_variable_by_name) {
  const DeadPort dead;
  for (const Words& command : std::vector<Words>{{"errand", "info"},
                                                 {"errand", "serve", "--listen", "127.0.0.1:0"},
                                                 {"errand", "ping", dead.address},
                                                 {"errand", "bench"},
                                                 {"errand", "bench", "--lines"}}) {
    BOOST_TEST(run(command, {"ERRAND_TRANSPORTS=udp"}).is(2, "ERRAND_TRANSPORTS: expected .*tcp.*\"udp\""));
  }
  BOOST_TEST(
      run({"errand", "info"}, {"ERRAND_CALL_TIMEOUT=5"}).is(2, "ERRAND_CALL_TIMEOUT: expected a time"));
  BOOST_TEST(run({"errand", "info"}, {"ERRAND_SHM_RING_BYTES=100k"}).is(2, "RING_BYTES: expected a power"));
}

BOOST_AUTO_TEST_CASE(output_that_is_lost_is_a_failure) {
  BOOST_TEST(run({"/bin/sh", "-c", "\"$0\" info >/dev/full", BIN_DIR "/errand"}).is(1, "could not write"));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE(serve)

BOOST_AUTO_TEST_CASE(first_line_has_the_real_port_and_either_signal_ends_it_cleanly) {
  for (const int signal : {SIGTERM, SIGINT}) {
    Served served;
    BOOST_TEST(run({"errand", "ping", served.address}).is(0, "round trip"));
    served.server.signal(signal);
    BOOST_TEST(served.server.finish().is(0, "^listening on 127\\.0\\.0\\.1:[1-9][0-9]*\n$"));
  }
}

BOOST_AUTO_TEST_CASE(listens_on_ipv6_and_a_unix_socket_together) {
  const auto path = std::filesystem::temp_directory_path() / ("errand-test-" + std::to_string(getpid()));
  const std::string local = "unix:" + path.string();
  Served served({"--listen", "[::1]:0", "--listen", local});
  BOOST_TEST(matches(served.address, "^\\[::1]:[1-9][0-9]*$"));
  BOOST_TEST(served.server.awaitOut("\nlistening on ([^\n]+)\n") == local);
  for (const std::string& address : {served.address, local}) {
    BOOST_TEST(run({"errand", "ping", address}).is(0, " over shm"));
    BOOST_TEST(run({"errand", "ping", address}, {"ERRAND_TRANSPORTS=tcp"}).is(0, " over tcp"));
  }
  served.server.signal(SIGTERM);
  BOOST_TEST(served.server.finish().status == 0);
  BOOST_TEST(!std::filesystem::remove(path));
}

BOOST_FIXTURE_TEST_CASE(a_port_in_use_is_named, Served) {
  const Outcome second = run({"errand", "serve", "--listen", "127.0.0.1:0", "--listen", address});
  BOOST_TEST(second.is(1, address + ".*in use"));
  BOOST_TEST(second.out == "");
}

BOOST_FIXTURE_TEST_CASE(sigterm_lets_a_call_finish_and_turns_newcomers_away, Served) {
  HeldCall held(address);
  server.signal(SIGTERM);
  server.awaitErr("draining");
  BOOST_TEST(run({"errand", "ping", address}).is(3, "not delivered"));
  BOOST_TEST(held.call.wait()->getSizeBytes() == held.data.size());
  BOOST_TEST(server.finish(&held.node).is(0, "listening"));
}

BOOST_AUTO_TEST_CASE(a_drain_that_cuts_a_call_off_says_so) {
  Served served({"--listen", "127.0.0.1:0", "--drain-timeout", "50ms"});
  HeldCall held(served.address);
  served.server.signal(SIGTERM);
  BOOST_TEST(served.server.finish().is(4, "cut off 1 call"));
  BOOST_TEST(!held.call.wait().ok());
}

BOOST_FIXTURE_TEST_CASE(a_second_signal_ends_the_drain, Served) {
  const HeldCall held(address);
  server.signal(SIGTERM);
  server.awaitErr("draining");
  server.signal(SIGINT);
  BOOST_TEST(server.finish().status == 128 + SIGINT);
}

BOOST_FIXTURE_TEST_CASE(the_sink_refuses_a_stale_damaged_or_huge_payload, Served) {
  Node node(overTcp());
  std::vector<std::byte> data((1 << 20) + 3);
  const auto accepted = [&](Pattern pattern) { return sendToSink(node, address, data, pattern).wait().ok(); };
  Pattern{1, true}.stamp(data);
  BOOST_TEST(accepted({1, true}));
  BOOST_TEST(!accepted({2}));
  for (const size_t at : {size_t{0}, size_t{12345}, data.size() - 1}) {
    data[at] ^= std::byte{1};
    BOOST_TEST(!accepted({1, true}));
    data[at] ^= std::byte{1};
  }
  // A sample notices any 64th of the payload that is missing.
  std::fill_n(data.begin() + 500'000, data.size() / 64, std::byte{0});
  BOOST_TEST(!accepted({1}));

  const Buffer huge = node.allocate((128 << 20) + 1).value();
  const auto refused = sendToSink(node, address, huge.bytes(), {1}).wait();
  BOOST_TEST(toString(refused.error().code()) == "TooLarge");
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE(ping)

BOOST_FIXTURE_TEST_CASE(shows_the_transport_and_each_round_trip, Served) {
  BOOST_TEST(run({"errand", "ping", address, "--count", "2", "--timeout", "30 S", "--interval=1ms"})
                 .is(0, "^connected to " + address + " over shm in " + kTime + "\ncall 1: " + kTime +
                            "\ncall 2: " + kTime + "\nround trip: min " + kTime + ", mean .*, max .*\n$"));
}

BOOST_AUTO_TEST_CASE(says_why_the_best_transport_is_not_in_use) {
  const Served served({"--listen", "127.0.0.1:0"}, {"ERRAND_TRANSPORTS=tcp"});
  BOOST_TEST(run({"errand", "ping", served.address}).is(0, "over tcp \\(.*shm.*\\)"));
  BOOST_TEST(run({"errand", "ping", served.address}, {"ERRAND_TRANSPORTS=shm"}).is(3, "transport"));
}

BOOST_AUTO_TEST_CASE(any_node_answers) {
  Program server({"kv_server", "127.0.0.1:0"});
  BOOST_TEST(run({"errand", "ping", server.address()}).is(0, "call 5: .*round trip"));
}

BOOST_FIXTURE_TEST_CASE(a_dead_port_is_unreachable, DeadPort) {
  BOOST_TEST(run({"errand", "ping", address}).is(3, address + ".*Connection refused"));
  BOOST_TEST(
      run({"errand", "ping", "unix:" BIN_DIR "/no-such-socket"}).is(3, "no-such-socket.*No such file"));
}

BOOST_FIXTURE_TEST_CASE(a_frozen_server_times_out, Served) {
  server.freeze();
  BOOST_TEST(run({"errand", "ping", address, "--timeout", "200ms"}, {"ERRAND_CALL_TIMEOUT=1h"})
                 .is(4, address + ".*deadline passed \\(200ms\\)"));
}

BOOST_FIXTURE_TEST_CASE(a_server_that_freezes_later_times_out, Served) {
  Program client({"errand", "ping", address, "--count", "1m", "--interval", "5ms"});
  client.awaitOut("call 1:");
  server.freeze();
  BOOST_TEST(client.finish().is(4, "deadline passed \\(2s\\)"));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE(info)

BOOST_AUTO_TEST_CASE(lists_transports_and_every_option) {
  const Outcome outcome = run({"errand", "info"});
  BOOST_TEST(outcome.is(0, "\n +shm +usable .*\n +tcp +usable "));
  for (const auto& [name, value] : Options{.readEnvironment = false}.effective()->describe())
    BOOST_TEST(outcome.is(0, std::string("\n +").append(name).append(" +").append(value).append("\n")));
  BOOST_TEST(run({"errand", "info"}, {"ERRAND_TRANSPORTS=tcp"}).is(0, "shm +unusable +left out by"));
}

BOOST_AUTO_TEST_CASE(variables_take_any_case_spaces_and_units) {
  const Outcome outcome =
      run({"errand", "info"},
          {"ERRAND_TRANSPORTS= TCP , shm ", "ERRAND_WAITING=Spin", "ERRAND_RENDEZVOUS_BYTES=64KiB",
           "ERRAND_WINDOW_BYTES= 64 k", "ERRAND_CALL_TIMEOUT=250MS", "ERRAND_SHM_PROCESS_READ=No"});
  for (const char* row :
       {"shm +usable", "tcp +usable", "transports +tcp *, *shm ", "waiting +spin ", "rendezvousBytes +64KiB ",
        "windowBytes +64KiB ", "shmProcessRead +off ", "callTimeout +250ms \\(default 30s\\)"})
    BOOST_TEST(outcome.is(0, row));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE(bench)

BOOST_AUTO_TEST_CASE(the_lines_are_the_workloads_then_those_with_a_floor_then_bare_messages) {
  std::string lines = "^";
  for (const std::string name :
       {"shm-echo", "shm-stat", "shm-metadata", "shm-from-handler", "shm-intercepted", "shm-embedded",
        "shm-one-core", "shm-one-core-embedded", "tcp-echo", "tcp-embedded", "tls-echo", "shm-4m",
        "shm-4m-embedded", "tcp-4m", "tls-4m"}) {
#ifndef ERRAND_TLS
    if (name.starts_with("tls")) continue;
#endif
    const auto expect = [&](const char* figure) {
      lines.append(name).append(figure).append(kAboveZero).append("\n");
    };
    if (name.find("4m") != name.npos) {
      expect(" bulk_GBps ");
    } else {
      expect(" rtt_mean_us ");
      expect(" calls_per_s ");
    }
  }
  for (const char* name : {"shm-pages", "shm-one-piece", "tcp-pages", "tcp-one-piece", "tcp-relay"})
    lines.append(name).append(" bulk_GBps ").append(kAboveZero).append("\n");
  for (const char* line :
       {"shm rtt_p50_us", "shm calls_per_s", "shm bulk_GBps", "shm-anymem bulk_GBps",
        "shm-pipelined bulk_GBps", "tcp-spin rtt_p50_us", "tcp-sleep rtt_p50_us", "tcp calls_per_s",
        "tcp bulk_GBps", "capnp rtt_p50_us", "capnp calls_per_s", "capnp-sleep rtt_p50_us",
        "am-shm rtt_p50_us", "am-shm oneway_msgs_per_s", "tag-shm rtt_p50_us", "tag-shm oneway_msgs_per_s",
        "am-tcp rtt_p50_us", "am-tcp oneway_msgs_per_s"})
    lines.append("errand-").append(line).append(" ").append(kAboveZero).append("\n");
  // Each line chooses its own transport.
  const Outcome outcome = run({"errand", "bench", "--lines", "--time", "10ms"}, {"ERRAND_TRANSPORTS=tcp"});
  BOOST_TEST(outcome.is(0, lines));
  BOOST_TEST(outcome.err == "");
}

BOOST_AUTO_TEST_CASE(scale_measures_idle_actors_and_connections) {
  std::string lines = "^actors-5000 bytes_each [1-9][0-9]*\n";
  for (const char* figure :
       {"server_bytes_each", "client_bytes_each", "rtt_alone_us", "rtt_among_us", "rtt_ratio"})
    lines.append("connections-200 ").append(figure).append(" ").append(kAboveZero).append("\n");
  BOOST_TEST(
      run({"errand", "bench", "--scale", "--actors=5000", "--connections=200", "--time=2ms"}).is(0, lines));
}

BOOST_AUTO_TEST_CASE(sweep_measures_each_path_at_and_around_each_power_of_two) {
  std::string lines = "^";
  for (const std::string name : {"sweep-shm ", "sweep-shm-anymem ", "sweep-shm-pipelined ", "sweep-tcp "}) {
    for (const char* size : {"8", "9", "14", "16", "18", "28", "32"})
      lines.append(name).append("GBps_at_").append(size).append(" [0-9.]+\n");
    lines.append(name)
        .append("worst_dip_percent [0-9.]+\n")
        .append(name)
        .append("worst_dip_at_bytes [0-9]+\n");
  }
  BOOST_TEST(run({"errand", "bench", "--sweep", "--largest=32", "--time=1ms"}).is(0, lines + "$"));
  BOOST_TEST(run({"errand", "bench", "--sweep", "--largest=7"}).is(2, "8 B or more"));
}

BOOST_AUTO_TEST_CASE(load_measures_calls_beside_a_transfer_and_in_crowds) {
  BOOST_TEST(run({"errand", "bench", "--load", "--largest=2m", "--time=1ms"})
                 .is(0, "^(transfer-[a-z-]+ extra_MiB [0-9.]+\ntransfer-[a-z-]+ rtt_p99_us " + kAboveZero +
                            "\n){4}batch-tcp rtt_p99_us " + kAboveZero + "\n(in-flight-(shm|tcp) [a-z_01]+ " +
                            kAboveZero + "\n){6}(statistics-shm [a-z]+_ratio " + kAboveZero + "\n){2}$"));
}

BOOST_AUTO_TEST_CASE(overload_has_a_row_for_each_handler_and_load) {
  const Outcome outcome = run({"errand", "bench", "--overload", "--time=50ms"});
  BOOST_TEST(outcome.is(0, "^handler +load +offered/s +goodput/s .*\n(computes .*\n){6}(awaits .*\n){6}$"));
  const auto rows = outcome.lines();
  double allGoodput = 0;
  for (size_t i = 1; i < rows.size(); ++i) {
    std::string handler;
    double load = 0, offered = 0, goodput = 0;
    std::istringstream(rows[i]) >> handler >> load >> offered >> goodput;

    // Calls that end in time during the 50 ms were served within 150 ms, and each takes 1 ms.
    BOOST_TEST(goodput <= 3000);
    allGoodput += goodput;
  }
  BOOST_TEST(allGoodput > 0);
}

BOOST_AUTO_TEST_CASE(only_selects_lines_and_a_changed_option_is_pointed_out) {
  const Outcome outcome =
      run({"errand", "bench", "--lines", "--time=5ms", "--only", "errand-tcp, ERRAND-shm:bulk_GBps"},
          {"ERRAND_SHM_RING_BYTES=1m"});
  BOOST_TEST(outcome.is(0, "^errand-shm bulk_GBps [0-9.]+\n(errand-tcp [^\n]+\n){2}$"));
  BOOST_TEST(matches(outcome.err, "shmRingBytes = 1MiB"));
}

BOOST_AUTO_TEST_CASE(on_one_cpu_there_is_a_table_but_no_lines) {
  const std::string cpu = std::to_string(sched_getcpu());
  const std::string errand = BIN_DIR "/errand";
  BOOST_TEST(run({"/usr/bin/env", "taskset", "-c", cpu, errand, "bench", "--lines"}).is(1, "needs two CPUs"));
  BOOST_TEST(
      run({"/usr/bin/env", "taskset", "-c", cpu, errand, "bench", "--sizes=64", "--time=5ms"}).is(0, "64 B"));
}

BOOST_AUTO_TEST_CASE(without_an_address_it_starts_a_server) {
  BOOST_TEST(run({"errand", "bench", "--time", "5ms"})
                 .is(0, "over shm\n +size +p50 us +p90 us +p99 us +calls/s +bulk GB/s\n +64 B( +" +
                            kAboveZero + "){4} +[0-9.]+\n.* 4.0 MiB( +[0-9.]+){5}\n$"));
}

BOOST_FIXTURE_TEST_CASE(measures_a_running_server_at_the_sizes_given, Served) {
  const Outcome outcome = run({"errand", "bench", address, "--time", "5ms", "--sizes", "1, 64KiB,100001"},
                              {"ERRAND_TRANSPORTS=tcp"});
  BOOST_TEST(outcome.is(0, address + " over tcp.*\n +1 B .*\n +64.0 KiB .*\n +97.7 KiB "));
  BOOST_TEST(outcome.lines().size() == 5U);
  BOOST_TEST(run({"errand", "bench", address, "--bulk", "--time=5ms", "--sizes=1MiB"})
                 .is(0, "^sink-1048576 +bulk_GBps +[0-9.]+\n$"));
}

BOOST_FIXTURE_TEST_CASE(a_server_that_dies_is_reported, Served) {
  Program client({"errand", "bench", address, "--time", "1h"});
  client.awaitOut("calls/s");
  server.signal(SIGKILL);
  BOOST_TEST(client.finish().is(3, address));
}

BOOST_AUTO_TEST_CASE(a_wrong_echo_is_a_failure) {
  // The first is met while connecting, and the second among the calls in flight.
  for (const int soundCalls : {0, 100}) {
    Node node(overTcp());
    node.publish("echo", node.spawn<FalteringEcho>(soundCalls));
    Program client({"errand", "bench", node.listen("127.0.0.1:0"), "--time", "1us", "--sizes", "64"});
    BOOST_TEST(client.finish(&node).is(1, "the echo differs"));
  }
}

// The server shares the output, so `finish` waits for it as well.
BOOST_AUTO_TEST_CASE(its_server_does_not_outlive_it) {
  for (const int signal : {SIGINT, SIGTERM, SIGKILL}) {
    Program client({"errand", "bench", "--time", "1h"});
    client.awaitOut("connected to");
    client.signal(signal);
    BOOST_TEST(client.finish().status == 128 + signal);
  }
  BOOST_TEST(
      run({"errand", "bench", "--lines", "--only=shm-4m", "--time=5ms"}, {"ERRAND_MAX_BULK_BYTES=1MiB"})
          .is(1, "shm-4m bulk_GBps: .*maxBulkBytes"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
