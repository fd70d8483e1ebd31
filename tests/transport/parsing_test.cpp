// Quantities, options and addresses, as people write them.
#include <errand/transport/base/address.h>
#include <errand/transport/base/options.h>
#include <errand/transport/base/text.h>

#include <support/checks.h>

#include <cstdlib>

namespace errand::detail {
namespace {

using namespace std::chrono_literals;
using namespace test;

constexpr ErrorCode kBad = ErrorCode::InvalidArgument;

struct Variable {
  Variable(const char* variable, const char* value) : name(variable) { setenv(name, value, 1); }
  ~Variable() { unsetenv(name); }
  const char* name;
};

BOOST_AUTO_TEST_SUITE(text)

BOOST_AUTO_TEST_CASE(sizes_take_any_case_spaces_and_units) {
  for (const auto& [text, value] : {std::pair<const char*, uint64_t>{"0", 0},
                                    {"4096", 4096},
                                    {" 17 B\n", 17},
                                    {"64k", 64 << 10},
                                    {"64 KB", 64 << 10},
                                    {"2mIb", 2 << 20},
                                    {".5k", 512},
                                    {"1.5 GiB", 3ULL << 29},
                                    {"\t3T", 3ULL << 40}})
    BOOST_TEST(parseBytes(text).value() == value, text);
  for (const char* text : {"", " ", "k", "-1", "1.5", "1..5k", "1e3", "0x10", "4 096", "1 kk", "1|", "nan",
                           "99999999999999999999", "5000000T"})
    BOOST_TEST(failed(parseBytes(text), kBad, "expected a size such as"), text);
}

BOOST_AUTO_TEST_CASE(times_need_a_unit) {
  for (const auto& [text, value] : {std::pair<const char*, Duration>{"0", 0s},
                                    {"7ns", 7ns},
                                    {"5 US", 5us},
                                    {"5µs", 5us},
                                    {"250ms", 250ms},
                                    {" 1.5 s ", 1500ms},
                                    {"0.1s", 100ms},
                                    {"2Min", 2min},
                                    {"1h", 1h},
                                    {" FOREVER ", kForever}})
    BOOST_TEST(parseDuration(text).value().count() == value.count(), text);
  for (const char* text : {"", "5", "ms", "-1s", "1.5ns", "1 day", "1s 2ms", "9999999h"})
    BOOST_TEST(failed(parseDuration(text), kBad, concat("got \"", text, "\"")), text);
}

BOOST_AUTO_TEST_CASE(counts_switches_and_lists_take_any_case_and_spaces) {
  BOOST_TEST(parseCount(" 16 K").value() == 16384U);
  BOOST_TEST(failed(parseCount("2.5"), kBad, "whole number"));
  for (const char* text : {"on", " TRUE", "Yes ", "1"}) BOOST_TEST(parseSwitch(text).value(), text);
  for (const char* text : {"Off", "false", " NO ", "0"}) BOOST_TEST(!parseSwitch(text).value(), text);
  BOOST_TEST(failed(parseSwitch("maybe"), kBad, "on or off"));
  BOOST_TEST((splitList(" SHM,,tcp \tVerbs,") == std::vector<std::string>{"shm", "tcp", "verbs"}));
}

BOOST_AUTO_TEST_CASE(quantities_print_in_the_unit_that_suits) {
  BOOST_TEST(formatBytes(1023) == "1023 B");
  BOOST_TEST(formatBytes(3ULL << 30) == "3.0 GiB");
  BOOST_TEST(formatBytes(UINT64_MAX) == "16.0 EiB");
  BOOST_TEST(formatDuration(250ms) == "250ms");
  BOOST_TEST(formatDuration(1500ms) == "1.5s");
  BOOST_TEST(formatDuration(24h) == "86400s");
  BOOST_TEST(tooLarge(3 << 20, "it", 2 << 20).message() == "3.0 MiB exceeds it (2.0 MiB)");
  BOOST_TEST(tooLarge(2049, "it", 2048).message() == "2049 B exceeds it (2048 B)");
}

BOOST_AUTO_TEST_CASE(text_from_a_peer_cannot_steer_a_terminal) {
  BOOST_TEST(printable("caf\xc3\xa9 \xf0\x9f\x99\x82") == "caf\xc3\xa9 \xf0\x9f\x99\x82");
  BOOST_TEST(printable("a\x1b[2J\n\x7f") == "a\\x1b[2J\\x0a\\x7f");
  BOOST_TEST(printable("\xc2\x9b\xc0\xaf\xed\xa0\x80\xe2\x82") ==
             "\\xc2\\x9b\\xc0\\xaf\\xed\\xa0\\x80\\xe2\\x82");
  BOOST_TEST(printable(std::string{'\xe2', '\x80', '\xae'}) == "\\xe2\\x80\\xae");
  BOOST_TEST(printable("abcdef", 3) == "abc...");
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(options)

BOOST_AUTO_TEST_CASE(are_set_by_either_name_in_any_case) {
  Options options;
  options.set(" CALLTIMEOUT ", " 250 MS ").value();
  options.set("errand_window_bytes", "2 MiB").value();
  options.set("waiting", " Spin").value();
  options.set("shmProcessRead", "OFF").value();
  options.set("transports", " TCP , Shm").value();
  BOOST_TEST((options.callTimeout == 250ms));
  BOOST_TEST(options.windowBytes == 2U << 20);
  BOOST_TEST((options.waiting == Waiting::Spin));
  BOOST_TEST(!options.shmProcessRead);
  BOOST_TEST((splitList(options.transports) == std::vector<std::string>{"tcp", "shm"}));
}

BOOST_AUTO_TEST_CASE(a_bad_value_names_the_option_and_changes_nothing) {
  Options options;
  const auto before = options.describe();
  for (const auto& [name, value, words] : {std::tuple{"callTimeout", "5", "a time with a unit"},
                                           {"graceTime", "forever", "a finite time"},
                                           {"peerTimeout", "1ms", "at least 4ms"},
                                           {"windowCalls", "0", "1 to 1048576"},
                                           {"shmRingBytes", "100k", "a power of two from 64KiB to 64MiB"},
                                           {"waiting", "nap", "one of adaptive, spin, sleep"},
                                           {"transports", "tcp,pigeon", "auto, or a list from"},
                                           {"transports", " ", "auto, or a list from"},
                                           {"peerDevices", "a:0", "auto, or a list of DEVICE"},
                                           {"shmAcrossUsers", "2", "on or off"}})
    BOOST_TEST(failed(options.set(name, value), kBad, concat(name, ": expected ", words)), name);
  BOOST_TEST(failed(options.set("callTimeoot", "1s"), kBad, "no option named \"callTimeoot\""));
  BOOST_TEST((options.describe() == before));
}

BOOST_AUTO_TEST_CASE(every_description_can_be_set_again) {
  Options changed;
  changed.peerTimeout = kForever;
  changed.callTimeout = 1500us;
  changed.windowBytes = 1025;
  changed.waiting = Waiting::Sleep;
  changed.peerDevices = "mlx5_2";
  Options copy;
  for (const auto& [name, value] : changed.describe()) BOOST_TEST(succeeded(copy.set(name, value)), name);
  BOOST_TEST((copy.describe() == changed.describe()));
  BOOST_TEST((copy.callTimeout == 1500us));
  BOOST_TEST(copy.windowBytes == 1025U);
  BOOST_TEST(copy.peerDevices == "mlx5_2");
}

BOOST_AUTO_TEST_CASE(the_environment_overrides_fields_unless_told_not_to) {
  const Variable calls("ERRAND_WINDOW_CALLS", " 7 "), blank("ERRAND_WINDOW_BYTES", " ");
  Options options;
  options.windowCalls = 3;
  options.windowBytes = 4096;
  BOOST_TEST(options.effective()->windowCalls == 7U);
  BOOST_TEST(options.effective()->windowBytes == 4096U);
  const Variable bad("ERRAND_PEER_TIMEOUT", "soon");
  BOOST_TEST(failed(options.effective(), kBad, "ERRAND_PEER_TIMEOUT: expected a time"));
  options.readEnvironment = false;
  BOOST_TEST(options.effective()->windowCalls == 3U);
  options.creditBytes = 1;
  BOOST_TEST(failed(options.effective(), kBad, "creditBytes: expected 256KiB to"));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(addresses)

BOOST_AUTO_TEST_CASE(every_form_parses_and_prints_as_one_that_parses_alike) {
  for (const auto& [text, printed] : {std::pair{"node1:7000", "node1:7000"},
                                      {" Node-1.Example : 65535 ", "node-1.example:65535"},
                                      {"127.0.0.1:0", "127.0.0.1:0"},
                                      {"*:80", ":80"},
                                      {"[::1]:7000", "[::1]:7000"},
                                      {"[fe80::1%eth0]:1", "[fe80::1%eth0]:1"},
                                      {"UNIX:/Run/A:1", "unix:/Run/A:1"},
                                      {"unix:@name", "unix:@name"},
                                      {"./socket", "unix:./socket"}}) {
    BOOST_TEST(Address::parse(text)->toString() == printed);
    BOOST_TEST(Address::parse(printed)->toString() == printed);
  }
}

BOOST_AUTO_TEST_CASE(a_bad_one_is_quoted_with_what_was_expected) {
  for (const auto& [text, words] : {std::pair{"", "HOST:PORT"},
                                    {"node1", "HOST:PORT"},
                                    {"tcp://node1:7000", "HOST:PORT"},
                                    {"[::1]", "HOST:PORT"},
                                    {"node1:", "a port"},
                                    {"node1:65536", "a port"},
                                    {"node1:-1", "a port"},
                                    {"node1:http", "a port"},
                                    {"::1:7000", "brackets"},
                                    {"[node1]:1", "an IPv6 address"},
                                    {"[::1%a b]:1", "an interface name"},
                                    {"a b:1", "a host name"},
                                    {"127.0.0.256:1", "an IPv4 address"},
                                    {"unix:", "a socket path"},
                                    {"unix:@", "a socket path"}})
    BOOST_TEST(failed(Address::parse(text), kBad, concat("\"", text, "\": expected ", words)), text);
  BOOST_TEST(succeeded(Address::parse("/" + std::string(106, 'a'))));
  BOOST_TEST(failed(Address::parse("/" + std::string(107, 'a')), kBad, "1 to 107 bytes"));
  BOOST_TEST(failed(Address::parsePeer("*:7000"), kBad, "a host before the port"));
  BOOST_TEST(failed(Address::parsePeer("node1:0"), kBad, "a port from 1"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
