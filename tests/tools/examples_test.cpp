#include <algorithm>
#include <csignal>
#include <fstream>
#include <map>

#include "kv.errand.h"
#include "program.h"

namespace errand::test {
namespace {

constexpr const char* kDemo = SOURCE_DIR "/services/examples/kv/demo";

struct KvServer {
  Program server{{"kv_server", "127.0.0.1:0"}};
  std::string address = server.address();
};

PendingCall<kv::Store::PutLargeResults> putLarge(Ref<kv::Store>& store, Bytes value) {
  auto request = store.putLargeRequest();
  request.setKey("k");
  request.setValue(request.attach(value));
  return request.send();
}

/// Keeps small values or not, as it is told, and returns zeros for a large one.
class ForgetfulStore final : public kv::StoreActor {
 public:
  explicit ForgetfulStore(bool keepsSmall) : keepsSmall_(keepsSmall) {}

 private:
  Task<> put(PutCall call) override {
    const auto value = call.params().getValue();
    values_[call.params().getKey()].assign(value.begin(), value.end() - (keepsSmall_ ? 0 : 1));
    return {};
  }
  Task<> get(GetCall call) override {
    const auto found = values_.find(call.params().getKey());
    if (found == values_.end()) throw Exception(ErrorCode::NotFound, "no such key");
    call.results().setValue(kj::arrayPtr(found->second.data(), found->second.size()));
    return {};
  }
  Task<> putLarge(PutLargeCall call) override {
    IncomingBulk incoming = call.bulk(call.params().getValue());
    large_ = (co_await incoming.read()).value();
    std::fill_n(large_.data(), large_.size(), std::byte{0});
  }
  Task<> getLarge(GetLargeCall call) override {
    call.results().setValue(call.attach(std::move(large_)));
    return {};
  }

  bool keepsSmall_;
  std::map<std::string, std::vector<kj::byte>> values_;
  Buffer large_;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(hello)

BOOST_AUTO_TEST_CASE(greets) {
  Program server({"hello_server", "127.0.0.1:0"});
  BOOST_TEST(run({"hello_client", server.address()}).is(0, "^Hello, world!\n$"));
  BOOST_TEST(run({"hello_client", server.address(), "Zoë"}).is(0, "^Hello, Zoë!\n$"));
}

BOOST_AUTO_TEST_CASE(failures_are_explained) {
  BOOST_TEST(run({"hello_server", "nowhere"}).is(1, "bad address \"nowhere\""));
  BOOST_TEST(
      run({"hello_client", "unix:" BIN_DIR "/no-such-socket"}).is(1, "greeter.greet .* not delivered"));
}

BOOST_AUTO_TEST_CASE(is_under_60_lines) {
  ptrdiff_t lines = 0;
  for (const std::string name : {"hello.capnp", "server.cpp", "client.cpp"}) {
    std::ifstream file(SOURCE_DIR "/services/examples/hello/" + name);
    BOOST_REQUIRE(file.is_open());
    lines += std::count(std::istreambuf_iterator<char>(file), {}, '\n');
  }
  BOOST_TEST(lines < 60);
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE(shout)

BOOST_AUTO_TEST_CASE(words_of_any_length_come_back_in_capitals_and_in_order) {
  Program server({"shout", "127.0.0.1:0"});
  const Outcome outcome = run({"shout", server.address(), std::string(100'000, 'a'), "", "b2"});
  BOOST_TEST(outcome.status == 0, outcome.err);
  BOOST_TEST((outcome.out == std::string(100'000, 'A') + "\n\nB2\n"));
}

BOOST_AUTO_TEST_CASE(failures_are_explained) {
  BOOST_TEST(run({"shout"}).is(2, "usage"));
  BOOST_TEST(run({"shout", "nowhere"}).is(1, "bad address \"nowhere\""));
  BOOST_TEST(run({"shout", "unix:" BIN_DIR "/no-such-socket", "a"}).is(1, "message to .* not delivered"));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE(kv_store)

BOOST_AUTO_TEST_CASE(the_demo_shows_transport_speed_and_protocol) {
  const Outcome outcome = run({kDemo, BIN_DIR});
  for (const char* row :
       {"in turn +shm +[0-9.]+ us a call +eager", "at once +shm +[0-9]+ calls/s +eager",
        "put 64MiB +shm +[0-9.]+ GB/s +rendezvous", "get 64MiB +shm +[0-9.]+ GB/s +[^\n]*mapped read",
        "in turn +tcp +[0-9.]+ us a call +eager", "at once +tcp +[0-9]+ calls/s +eager",
        "put 64MiB +tcp +[0-9.]+ GB/s +rendezvous", "get 64MiB +tcp +[0-9.]+ GB/s +[^\n]*direct socket read",
        "intact.*intact.*drained and exited\n$"})
    BOOST_TEST(outcome.is(0, row));
}

BOOST_AUTO_TEST_CASE(the_demo_takes_transports_a_size_and_a_timeout) {
  const Outcome outcome = run({kDemo, BIN_DIR, "100001", "2min"}, {"ERRAND_TRANSPORTS= TCP "});
  BOOST_TEST(outcome.is(0, "get 100001 +tcp"));
  BOOST_TEST(!matches(outcome.out, "shm"));
}

// The server shares the output, so these also show that it is not left behind.
BOOST_AUTO_TEST_CASE(the_demo_fails_when_either_program_does) {
  BOOST_TEST(run({kDemo, BIN_DIR, "huge"}).is(1, "expected a size.*\"huge\".*the client failed"));
  BOOST_TEST(run({kDemo, BIN_DIR}, {"ERRAND_WAITING=x"}).is(1, "ERRAND_WAITING.*the server did not start"));
  BOOST_TEST(run({kDemo, SOURCE_DIR}).is(2, "Usage"));
}

BOOST_AUTO_TEST_CASE(the_client_notices_wrong_data) {
  for (const bool keepsSmall : {false, true}) {
    Node node(overTcp());
    node.publish("store", node.spawn<ForgetfulStore>(keepsSmall));
    Program client({"kv_client", node.listen("127.0.0.1:0"), "1MiB"});
    BOOST_TEST(
        client.finish(&node).is(1, keepsSmall ? "large value came back wrong" : "small value came back"));
  }
}

BOOST_FIXTURE_TEST_CASE(the_client_gives_up_on_a_frozen_server, KvServer) {
  server.freeze();
  BOOST_TEST(run({"kv_client", address, "1MiB", "100ms"}).is(1, address + ".*100ms"));
}

BOOST_FIXTURE_TEST_CASE(the_servers_own_timer_runs_beside_calls, KvServer) {
  Node node(overTcp());
  auto store = node.connect<kv::Store>(address + "/store");
  putLarge(store, {}).wait().value();
  BOOST_TEST(server.awaitErr("keys held: ([0-9]+)\n") == "1");
}

BOOST_FIXTURE_TEST_CASE(sigterm_lets_a_put_finish, KvServer) {
  const std::vector<std::byte> value(64 << 20);
  Node node(overTcp());
  auto store = node.connect<kv::Store>(address + "/store");
  auto put = putLarge(store, value);
  put.delivered().wait().value();
  BOOST_REQUIRE(!put.ready());

  server.signal(SIGTERM);
  server.awaitErr("draining");
  BOOST_TEST(put.wait().ok());
  BOOST_TEST(server.finish(&node).is(0, "listening"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
