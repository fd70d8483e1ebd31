// The admin port, asked with curl, bare sockets and Chromium.
#include <errand/rpc/node_group.h>

#include <arpa/inet.h>

#include <future>
#include <thread>

#ifdef ERRAND_TLS
#include <tls/authority.h>
#endif

#include "etcd_cluster.h"

namespace errand::test {
namespace {

constexpr const char* kMarkup = "<img src=x onerror=\"document.title='owned'\">";

/// A server with its admin port at 9000, and a client whose call it holds.
struct Administered : Hosted {
  Administered() {
    server.serveAdmin("127.0.0.1:9000");
    ask(peer).value();
    actor->script = [](MemoCall) -> Task<> { (void)co_await sleep(kForever); };
    held = peer.readRequest().timeout(kForever).send();
    until([&] { return actor->calls == 2; });
  }

  std::string get(const std::string& path, const std::string& at = "127.0.0.1:9000") {
    return curl({"http://" + at + path}, &server);
  }
  static detail::Fd connectAndSend(const std::string& bytes) {
    detail::Fd stream(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_in to{AF_INET, htons(9000), {htonl(INADDR_LOOPBACK)}, {}};
    BOOST_REQUIRE(connect(stream.get(), reinterpret_cast<sockaddr*>(&to), sizeof to) == 0);
    send(stream.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    return stream;
  }
  /// All that comes until the end.
  std::string readAll(const detail::Fd& stream) {
    std::string text;
    until([&] {
      char part[4096];
      const ssize_t got = recv(stream.get(), part, sizeof part, MSG_DONTWAIT);
      if (got > 0) text.append(part, got);
      return got == 0 || (got < 0 && errno != EAGAIN);
    });
    return text;
  }

  Node& server = addServer(1, "127.0.0.1:7000");
  Ref<Peer> peer = addNode().connect<Peer>("127.0.0.1:7000/peer");
  PendingCall<Memo> held;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(admin, Administered)

BOOST_AUTO_TEST_CASE(readiness_follows_health_and_liveness_outlasts_a_drain) {
  BOOST_TEST(get("/readyz?verbose") == "serving\n[200]");
  server.setHealth(Health::NotServing, "loading\x1b");
  BOOST_TEST(get("/readyz") == "not serving: loading\\x1b\n[503]");
  const auto draining = server.drain();
  BOOST_TEST(get("/readyz") == "draining\n[503]");
  BOOST_TEST(get("/healthz") == "ok\n[200]");
  BOOST_TEST(contains(get("/metrics"),
                      "errand_calls_total{side=\"served\",interface=\"Peer\",method=\"write\"} 1\n"));
}

BOOST_AUTO_TEST_CASE(peers_and_calls_show_only_on_loopback_unless_asked_for) {
  server.serveAdmin("192.0.2.1:9001");
  server.serveAdmin("192.0.2.1:9002", {.showPeers = true});
  for (const auto& [at, shown] :
       {std::pair("127.0.0.1:9000", true), {"192.0.2.1:9001", false}, {"192.0.2.1:9002", true}}) {
    const std::string status = get("/status", at), metrics = get("/metrics", at);
    BOOST_TEST((status.ends_with("[200]") && metrics.ends_with("[200]")));
    BOOST_TEST(matches(status, "awaits a sleep") == shown);
    BOOST_TEST(matches(status + metrics, "127\\.0\\.0\\.1") == shown);
  }
  BOOST_TEST(!matches(curl({"http://127.0.0.1:9000/status", "--header", "Host: rebound.test:9000"}, &server),
                      "127\\.0\\.0\\.1"));
}

BOOST_AUTO_TEST_CASE(bad_requests_are_refused_and_idle_connections_keep_nobody_out) {
  const std::pair<std::string, std::string> cases[] = {
      {"DELETE /metrics HTTP/1.1\r\n\r\n", "405"},
      {"GET /../x HTTP/1.1\r\n\r\n", "404"},
      {"\x16\x03\x01 nonsense\r\n\r\n", "400"},
      {"GET / HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", "400"},
      {"GET /" + std::string(20'000, 'x'), "400"}};
  for (const auto& [request, status] : cases)
    BOOST_TEST(readAll(connectAndSend(request)).substr(0, 12) == "HTTP/1.1 " + status);
  const detail::Fd halfClosed = connectAndSend("HEAD /healthz HTTP/1.0\r\n\r\n");
  shutdown(halfClosed.get(), SHUT_WR);
  BOOST_TEST(matches(readAll(halfClosed), "^HTTP/1.1 200.*\r\n\r\n$"));

  std::vector<detail::Fd> idle(100);
  for (detail::Fd& stream : idle) stream = connectAndSend("GET /");
  BOOST_TEST(get("/healthz") == "ok\n[200]");
  BOOST_TEST(readAll(idle[0]).empty());
}

BOOST_AUTO_TEST_CASE(it_answers_ahead_of_a_long_queue_of_calls) {
  actor->script = [](MemoCall) { return std::this_thread::sleep_for(5ms), Task<>(); };
  std::vector<PendingCall<Memo>> queued(1000);
  for (auto& call : queued) call = peer.writeRequest().timeout(1h).send();
  until([&] { return server.gauges().incomingCalls > 800; });
  const int before = actor->calls;
  BOOST_TEST(contains(readAll(connectAndSend("GET /metrics HTTP/1.1\r\n\r\n")), "200 OK"));
  BOOST_TEST(actor->calls - before < 50);
}

BOOST_AUTO_TEST_CASE(it_covers_a_group_even_while_a_member_is_stuck) {
  Options options = plainOptions();
  options.peerTimeout = 500ms;
  NodeGroup group(
      3, "127.0.0.1:7001", [](NodeGroup::Member) {}, options);
  const std::string at = group.serveAdmin("127.0.0.1:0");
  until([&] { return matches(get("/metrics", at), "errand_uptime_seconds\\{member=\"2\"} [0-9.]*[1-9]"); });
  group.poster(2).post([](Node& node) { node.setHealth(Health::NotServing, "loading"); }).value();
  until([&] { return get("/readyz", at) == "not serving: member 2: loading\n[503]"; });
  std::promise<void> freed;
  group.poster(1).post([stuck = freed.get_future()](Node&) { stuck.wait(); }).value();
  until([&] { return matches(get("/healthz", at), "member 1 has not answered.*503"); });
  BOOST_TEST(contains(get("/metrics", at), "[200]"));
  freed.set_value();
  until([&] { return get("/healthz", at) == "ok\n[200]"; });
}

BOOST_AUTO_TEST_CASE(the_command_opens_it_only_when_asked) {
  Program serving({"errand", "serve", "--listen", "127.0.0.1:0", "--admin", "*:9003"});
  serving.awaitOut("admin port on .*:9003\n");
  BOOST_TEST(get("/readyz", "192.0.2.1:9003") == "serving\n[200]");
  BOOST_TEST(run({"errand", "serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:9000"})
                 .is(1, "cannot listen on 127.0.0.1:9000"));
}

#ifdef ERRAND_TLS
BOOST_AUTO_TEST_CASE(metrics_count_tls_failures_and_show_when_certificates_expire) {
  Options options = plainOptions();
  options.tls = Authority("one").issue({.validToDay = 3});
  Node& secure = addServer(2, "127.0.0.1:7002", options);
  options.tls = Authority("other").issue();
  Node& stranger = addNode(options);
  BOOST_TEST(failed(ask(stranger.connect<Peer>("127.0.0.1:7002/peer")), ErrorCode::PermissionDenied));
  until([&] { return matches(secure.prometheusText(), "\nerrand_tls_failures_total 1\n"); });
  BOOST_TEST(stranger.counters().tlsFailures == 1U);
  const uint64_t expiry = secure.gauges().certificateExpiry;
  BOOST_TEST(llabs(static_cast<int64_t>(expiry) - time(nullptr) - 3 * 86400) < 600);
  BOOST_TEST(contains(secure.prometheusText(),
                      "errand_tls_expiry_timestamp_seconds{of=\"node\"} " + std::to_string(expiry)));
  BOOST_TEST(!contains(server.prometheusText(), "errand_tls_expiry"));
}
#endif

BOOST_AUTO_TEST_SUITE_END()
BOOST_FIXTURE_TEST_SUITE(admin_page, Administered)

// With ERRAND_TEST_SCREENSHOT set to a path, it also leaves a picture there.
BOOST_AUTO_TEST_CASE(chromium_shows_the_page_and_markup_as_text) {
  server.setHealth(Health::NotServing, kMarkup);
  const Ref<Peer> oddlyNamed =
      addNode().connect<Peer>(server.listen(std::string("unix:@") + kMarkup) + "/peer");
  until([&] { return server.connections().size() == 2; });
  actor->script = [this](MemoCall) -> Task<> {
    (void)co_await sleep(actor->calls % 50 * actor->calls % 7 * 100us);
  };
  const auto load = [this]() -> Task<> {
    for (bool going = true; going;) going = (co_await actor.ref().writeRequest().send()).ok();
  };
  const auto loading = server.start(load());
  Words command{"/usr/bin/env",
                "chromium",
                "--headless",
                "--disable-gpu",
                "--disable-quic",
                "--no-first-run",
                "--disable-background-networking",
                "--disable-component-update",
                "--disable-sync",
                "--no-proxy-server",
                "--user-data-dir=" + folder.string(),
                "--window-size=1200,760",
                "--virtual-time-budget=60000",
                "--dump-dom",
                "http://127.0.0.1:9000/"};
  if (geteuid() == 0) command.emplace_back("--no-sandbox");
  if (const std::string path = variable("ERRAND_TEST_SCREENSHOT", ""); !path.empty())
    command.push_back("--screenshot=" + path);
  std::string page = Program(command).finish(&server).out;
  page = page.substr(0, page.find("<script>"));
  for (const char* shown : {"<title>Errand</title>", "not serving: &lt;img", "<td>unix:@&lt;img",
                            "<td>Peer.write</td>", "<td>tcp</td>", "awaits a sleep"})
    BOOST_TEST(contains(page, shown));
  BOOST_TEST(matches(page, "<path d=\"[^\"]*L[0-9]"), "the chart has a line");
  BOOST_TEST(!contains(page, "<img"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
