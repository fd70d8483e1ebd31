// The subcommands that ask any node about itself.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "program.h"
#include "shop.errand.h"

namespace errand::test {
namespace {

class Shopkeeper final : public ShopActor {
  Task<> next(NextCall call) override {
    call.results().setNumber(++number_);
    return {};
  }
  Task<> mirror(MirrorCall call) override {
    call.results().setItem(call.params().getItem());
    return {};
  }
  Task<> reverse(ReverseCall call) override {
    IncomingBulk bulk = call.bulk(call.params().getData());
    Buffer buffer = (co_await bulk.read()).value();
    std::ranges::reverse(buffer.bytes());
    call.results().setData(call.attach(std::move(buffer)));
  }
  Task<> refuse(RefuseCall call) override {
    call.fail(ErrorCode::NotFound,
              std::string(call.metadata().get("who").value_or("")) + call.params().getWhy().cStr());
    return {};
  }
  Task<> stall(StallCall) override { (void)co_await errand::sleep(kForever); }
  Task<> open(OpenCall call) override {
    call.results().setCounter(node().spawn<Shopkeeper>().ref().as<Counter>());
    return {};
  }

  uint32_t number_ = 0;
};

struct ShopNode {
  explicit ShopNode(const Options& options = {}) : node(options) {
    node.publish("shop", node.spawn<Shopkeeper>());
    std::filesystem::create_directory(folder);
  }
  ~ShopNode() { std::filesystem::remove_all(folder); }

  Outcome command(Words words, Words environment = {}) {
    words.insert(words.begin(), "errand");
    return Program(std::move(words), std::move(environment)).finish(&node);
  }
  /// With the command on the PATH, in the folder.
  Outcome shell(const std::string& line) {
    return Program({"/bin/sh", "-c", "PATH=" BIN_DIR ":$PATH; cd " + folder + " && " + line}).finish(&node);
  }
  Outcome mirror(const std::string& item) {
    return command({"call", shop, "mirror", "{\"item\":" + item + "}", "--json"});
  }

  std::string write(const std::string& name, const std::string& contents) const {
    std::ofstream(folder + name) << contents;
    return folder + name;
  }
  std::string read(const std::string& name) const {
    std::ostringstream contents;
    contents << std::ifstream(folder + name).rdbuf();
    return contents.str();
  }

  Node node;
  const std::string address = node.listen("127.0.0.1:0");
  const std::string shop = address + "/shop";
  const std::string folder =
      std::filesystem::temp_directory_path() / ("errand-shop-" + std::to_string(getpid()) + "/");
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(reflection, ShopNode)

BOOST_AUTO_TEST_CASE(list_shows_each_actor_with_its_own_and_inherited_methods) {
  BOOST_TEST(command({"list", address}).out ==
             "shop: Shop\n"
             "  next () -> (number :UInt32)\n"
             "  mirror (item :Item) -> (item :Item)\n"
             "  reverse (data :Errand.Bulk) -> (data :Errand.Bulk)\n"
             "  refuse (why :Text) -> ()\n"
             "  stall () -> ()\n"
             "  open () -> (counter :Counter)\n");
  BOOST_TEST(
      command({"list", address, "--json"})
          .is(0, R"(^\{"actors":\[\{"name":"shop","interface":"Shop",.*\{"name":"why","type":"Text"\})"));
}

BOOST_AUTO_TEST_CASE(describe_prints_a_schema_that_compiles_to_the_same_layout) {
  // The compiler's own rendering gives each id and offset.
  const auto layoutOf = [&](const std::string& file) {
    const Outcome outcome = shell(CAPNP " compile -ocapnp -I" INCLUDE_DIR " " + file + " | grep '@' | sort");
    BOOST_TEST(outcome.is(0, "shelf @9 :Int16;  # bits"));
    return outcome.out;
  };
  write("described.capnp", command({"describe", shop}).out);
  BOOST_TEST(layoutOf("described.capnp") == layoutOf(SOURCE_DIR "/tests/tools/shop.capnp"));
}

BOOST_AUTO_TEST_CASE(call_takes_and_prints_every_kind_of_field) {
  const std::string item =
      R"({"name":"é\n😀","count":255,"serial":"18446744073709551615","weight":0.1,"colour":"green",)"
      R"("tags":["a",""],"photo":[0,255],"note":{"held":"x"},"shelf":-5})";
  BOOST_TEST(mirror(item).out == "{\"item\":" + item + "}\n");
  BOOST_TEST(mirror(R"({"name":"\ud83d\ude00\u00E9\u0022\\u00e9"})")
                 .is(0, R"("name":"😀é\\"\\\\u00e9","count":3,.*"loose":null)"));
  BOOST_TEST(mirror(R"({"count":2e1,"serial":18446744073709551615,"weight":"-Infinity","colour":7})")
                 .is(0, R"("count":20,"serial":"18446744073709551615","weight":"-Infinity","colour":7,)"));
  BOOST_TEST(command({"call", shop, "next"}).out == "{\n  \"number\": 1\n}\n");
}

BOOST_AUTO_TEST_CASE(a_reference_in_the_results_can_be_called_in_turn) {
  const std::string printed = command({"call", shop, "open", "--json"}).out;
  const size_t start = printed.find(":\"") + 2;
  BOOST_TEST(
      command({"call", printed.substr(start, printed.rfind('"') - start), "next"}).is(0, "\"number\": 1"));
}

BOOST_AUTO_TEST_CASE(json_that_would_be_misread_is_refused_with_its_place) {
  const std::pair<std::string, std::string> cases[] = {
      {R"({"count":256})", "item.count: expected UInt8, got 256"},
      {R"({"count":1.5})", "item.count: expected UInt8"},
      {R"({"count":1,"count":2})", "item.count: it is given twice"},
      {R"({"serial":18446744073709551616})", "item.serial: expected UInt64"},
      {R"({"serial":9007199254740993.0})", "item.serial: expected UInt64"},
      {R"({"serial":-1})", "item.serial: expected UInt64"},
      {R"({"serial":" -1"})", "item.serial: expected UInt64"},
      {R"({"weight":1e39})", "item.weight: .* too large for Float32"},
      {R"({"name":"\ud83d"})", "line 1, column 24: .* must be followed by U.DC00"},
      {"{\"name\":\"caf\xe9\"}", "line 1, column 22: .* UTF-8"},
      {R"({"tags":["a",1]})", "item.tags.1: expected Text"},
      {R"({"tags":["a",{"b":1,"b":1}]})", "item.tags.1.b: it is given twice"},
      {R"({"photo":[256]})", "item.photo: expected its bytes"},
      {R"({"loose":null,"shelf":1})", "item.shelf: it is in a union with item.loose"},
      {"{\n\"name\": oops}", "line 2, column 9: syntax error"},
      {std::string(100'000, '['), "nested more than 512 deep"},
  };
  for (const auto& [item, complaint] : cases) BOOST_TEST(mirror(item).is(2, complaint));
}

BOOST_AUTO_TEST_CASE(a_misspelt_name_gets_the_nearest_match) {
  BOOST_TEST(command({"lsit", address}).is(2, "did you mean \"list\""));
  BOOST_TEST(command({"describe", address + "/shpo"}).is(5, "did you mean \"shop\""));
  BOOST_TEST(command({"call", shop, "miror"}).is(5, "did you mean \"mirror\""));
  BOOST_TEST(mirror(R"({"color":"red"})").is(2, "did you mean \"colour\""));
  BOOST_TEST(mirror(R"({"colour":"gren"})").is(2, "did you mean \"green\""));
}

BOOST_AUTO_TEST_CASE(json_comes_from_a_file_or_stdin_with_a_bom_or_crlf) {
  const std::string file = write("params", "\xef\xbb\xbf{\r\n\"item\": {\"name\": \"a\"}\r\n}\r\n");
  BOOST_TEST(command({"call", shop, "mirror", "@" + file}).is(0, "\"name\": \"a\""));
  BOOST_TEST(shell("errand call " + shop + " mirror - <params").is(0, "\"name\": \"a\""));
  const std::string utf16 = write("utf16", std::string("\xff\xfe{\0}\0", 6));
  BOOST_TEST(command({"call", shop, "mirror", "@" + utf16}).is(2, "utf16: .*UTF-16.* save it as UTF-8"));
  BOOST_TEST(command({"call", shop, "mirror", "@" + folder + "none"}).is(2, "cannot read .*none"));
}

BOOST_AUTO_TEST_CASE(bulk_fields_come_from_and_go_to_files) {
  std::string contents(5'000'001, '\0');
  for (size_t i = 0; i < contents.size(); ++i) contents[i] = static_cast<char>(i % 251);
  write("in", contents);
  const std::string line = "errand call " + shop + " reverse --json --in data=in --out data=out";
  const Outcome piped = shell(line);
  BOOST_TEST(piped.out + piped.err == "{\"data\":{\"bytes\":5000001}}\n");
  BOOST_TEST((read("out") == std::string(contents.rbegin(), contents.rend())));
  BOOST_TEST(shell("ERRAND_TRANSPORTS=tcp script -qec '" + line + "' /dev/null </dev/null")
                 .is(0, R"(sending \[[ #>]+\] .*4\.8 MiB)"));

  write("out", "precious");
  BOOST_TEST(shell("ERRAND_MAX_BULK_BYTES=1m " + line).is(1, "maxBulkBytes"));
  BOOST_TEST(read("out") == "precious");
}

BOOST_AUTO_TEST_CASE(a_peers_text_cannot_steer_the_terminal) {
  const Outcome refused = command({"call", shop, "refuse", R"({"why":"\u001b[2J\u009b"})", "-m", "who=me: "});
  BOOST_TEST(refused.is(1, R"(me: \\x1b\[2J\\xc2\\x9b)"));
  BOOST_TEST(mirror(R"({"name":"\u001b\u009b"})").is(0, R"("\\u001b\\u009b")"));
  node.setHealth(Health::NotServing, "\x1b[2J");
  BOOST_TEST(command({"health", address}).out == "notServing: \\x1b[2J\n");
}

BOOST_AUTO_TEST_CASE(health_has_an_exit_status_of_its_own) {
  BOOST_TEST(command({"health", address, "--actor", "shop"}).is(0, "^serving\n$"));
  BOOST_TEST(command({"health", address, "--actor", "till"}).status == 6);
  node.setHealth(Health::NotServing, "warming up");
  const Outcome outcome = command({"health", address, "--json"});
  BOOST_TEST(outcome.status == 6);
  BOOST_TEST(outcome.out == "{\"state\":\"notServing\",\"reason\":\"warming up\"}\n");
}

BOOST_AUTO_TEST_CASE(top_and_calls_show_why_a_call_is_slow) {
  BOOST_TEST(command({"call", shop, "refuse"}).status == 1);
  BOOST_TEST(command({"calls", address}).out == "no calls in flight\n");
  const Ref<Shop> ref = node.connect<Shop>(shop);
  const auto stalled = ref.stallRequest().send();
  const auto behind = ref.nextRequest().send();
  behind.delivered().wait().value();
  BOOST_TEST(command({"calls", address}).is(0, "served +Shop.stall +shop .*handler: awaits a sleep"));
  BOOST_TEST(command({"calls", address, "--json"}).is(0, R"("waitsFor":"mailbox","detail":"behind stall)"));
  BOOST_TEST(command({"top", address, "-c", "2", "-i", "1ms"})
                 .is(0, "Shop.refuse +served +1 .*NotFound 1.*\nshop +1 +1 .*PEER.* shm .*METHOD"));
  BOOST_TEST(command({"top", address, "--json"}).is(0, R"("methodName":"refuse","calls":1,)"));
}

BOOST_AUTO_TEST_CASE(a_server_can_switch_reflection_and_statistics_off) {
  Options options;
  options.reflection = options.remoteStatistics = false;
  Node shy(options);
  const std::string at = shy.listen("127.0.0.1:0");
  shy.publish("shop", shy.spawn<Shopkeeper>());
  for (const Words& words : {Words{"errand", "list", at}, {"errand", "call", at + "/shop", "next"}})
    BOOST_TEST(Program(words).finish(&shy).is(5, "option `reflection` is off"));
  BOOST_TEST(Program({"errand", "top", at}).finish(&shy).is(5, "option `remoteStatistics` is off"));
  BOOST_TEST(Program({"errand", "health", at}).finish(&shy).is(0, "serving"));
}

#ifdef ERRAND_TLS
BOOST_AUTO_TEST_CASE(tls_flags_reach_a_node_that_demands_a_key) {
  const std::string key = write("key", std::string(40, 'k') + "\r\n");
  Program server({"errand", "serve", "--listen", "127.0.0.1:0", "--tls-cluster-key", key});
  const std::string at = server.address();
  BOOST_TEST(run({"errand", "list", at, "--tls-cluster-key", key}).is(0, "echo: Echo"));
  BOOST_TEST(run({"errand", "list", at}).status != 0);
}
#endif

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
