// The http_gateway example, driven with curl.
#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>

#include "program.h"

namespace errand::test {
namespace {

struct Gateway {
  /// Its output is the body, and then the status in brackets.
  Words curl(const std::string& path, const Words& arguments = {}) const {
    Words command{"/usr/bin/env", "curl",           "--disable", "--silent", "--noproxy", "*",
                  "--write-out",  "[%{http_code}]", url + path};
    command.insert(command.end(), arguments.begin(), arguments.end());
    return command;
  }
  std::string answer(const std::string& path, const Words& arguments = {}) const {
    return run(curl(path, arguments)).out;
  }
  std::string put(const std::string& path, const std::string& value) const {
    return answer(path, {"--request", "PUT", "--data-binary", value});
  }
  void awaitOneCallInFlight() const {
    const std::string pattern = "\nerrand_calls_in_flight\\{state=\"outgoing\"} 1\n";
    const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    while (!matches(answer("/metrics"), pattern)) BOOST_REQUIRE(std::chrono::steady_clock::now() < limit);
  }

  std::optional<Program> store{std::in_place, Words{"kv_server", "127.0.0.1:0"}};
  std::string storeAddress = store->address();
  Program gateway{{"http_gateway", "127.0.0.1", "0", storeAddress}};
  std::string url = "http://" + gateway.address();
};

}  // namespace

BOOST_AUTO_TEST_SUITE(http_gateway)

BOOST_FIXTURE_TEST_CASE(values_are_put_got_and_deleted, Gateway) {
  BOOST_TEST(matches(answer("/kv/a%20b"), "no such key: a b\n\\[404]$"));
  BOOST_TEST(put("/kv/a%20b", "green") == "[204]");
  BOOST_TEST(answer("/kv/%61%20b?ignored") == "green[200]");
  BOOST_TEST(put("/kv/a%20b", "") == "[204]");
  BOOST_TEST(answer("/kv/a%20b") == "[200]");
  BOOST_TEST(answer("/kv/a%20b", {"--request", "DELETE"}) == "[204]");
  BOOST_TEST(answer("/kv/a%20b", {"--request", "DELETE"}) == "[404]");
}

BOOST_FIXTURE_TEST_CASE(a_large_value_comes_back_intact, Gateway) {
  std::string value(3'000'001, 0);
  std::generate(value.begin(), value.end(), std::minstd_rand());
  const std::string file = BIN_DIR "/gateway-value-" + std::to_string(getpid());
  std::ofstream(file) << value;
  BOOST_TEST(put("/kv/large", "@" + file) == "[204]");
  std::filesystem::remove(file);
  BOOST_TEST((answer("/kv/large") == value + "[200]"));
}

BOOST_FIXTURE_TEST_CASE(the_hosts_pages_and_the_metrics_are_served, Gateway) {
  BOOST_TEST(matches(answer("/"), "/kv/KEY.*\\[200]$"));
  put("/kv/k", "1");
  put("/kv/k", "2");
  BOOST_TEST(matches(answer("/metrics"), "\nerrand_calls_total\\{[^\n]*putLarge[^\n]*} 2\n.*\\[200]$"));
}

BOOST_FIXTURE_TEST_CASE(bad_requests_are_refused, Gateway) {
  BOOST_TEST(matches(answer("/kv/"), "\\[400]$"));
  BOOST_TEST(matches(answer("/kv/a%00b"), "\\[400]$"));
  BOOST_TEST(matches(answer("/elsewhere"), "\\[404]$"));
  BOOST_TEST(matches(put("/metrics", "1"), "\\[405]$"));
  BOOST_TEST(run({"http_gateway", "127.0.0.1", "65536"}).is(2, "Usage"));
  BOOST_TEST(run({"http_gateway", "127.0.0.1", "0", "nowhere"}).is(1, "bad address"));
  BOOST_TEST(run({"http_gateway", "127.0.0.1", url.substr(url.rfind(':') + 1), storeAddress})
                 .is(1, "cannot listen"));
}

BOOST_FIXTURE_TEST_CASE(a_lost_store_is_reported, Gateway) {
  BOOST_TEST(put("/kv/k", "1") == "[204]");
  store->freeze();
  Program waiting(curl("/kv/k"));
  awaitOneCallInFlight();
  store.reset();
  BOOST_TEST(waiting.finish().is(0, "\\[502]$"));
  BOOST_TEST(matches(answer("/kv/k"), "not delivered.*\\[503]$"));
}

BOOST_FIXTURE_TEST_CASE(requests_may_outlast_their_clients_and_the_gateway, Gateway) {
  BOOST_TEST(put("/kv/k", "1") == "[204]");
  store->freeze();
  {
    const Program leaving(curl("/kv/k", {"--request", "PUT", "--data-binary", "2"}));
    awaitOneCallInFlight();
  }
  store->signal(SIGCONT);
  BOOST_TEST(answer("/kv/k") == "2[200]");

  store->freeze();
  const Program waiting(curl("/kv/k"));
  awaitOneCallInFlight();
  gateway.signal(SIGTERM);
  BOOST_TEST(gateway.finish().is(0, "listening"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
