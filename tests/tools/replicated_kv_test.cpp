#include <csignal>
#include <map>

#include "program.h"
#include "replicated_kv.errand.h"

namespace errand::test {
namespace {

std::string keyOf(size_t number) { return "k" + std::to_string(number); }
std::string valueOf(size_t number) { return "v" + std::to_string(number); }

PendingCall<rkv::Replica::GetResults> get(const Ref<rkv::Replica>& replica, const std::string& key) {
  auto request = replica.getRequest();
  request.setKey(key);
  return request.send();
}

struct Cluster {
  Cluster() {
    for (std::optional<Program>& backup : backups) {
      backup.emplace(Words{"replicated_kv_server", "backup", "127.0.0.1:0", addresses[0]});
      addresses.push_back(backup->address());
      backup->awaitOut("caught up");
    }
  }

  /// Asks again for as long as the server says that it is behind.
  std::string readFrom(const std::string& address, const std::string& key) {
    const auto replica = node.connect<rkv::Replica>(address + "/replica");
    for (int attempt = 0;; ++attempt) {
      const auto reply = get(replica, key).wait();
      // It may have joined a dial from before the server was back.
      if (!reply && reply.error().code() == ErrorCode::Disconnected && attempt == 0) continue;
      if (reply || reply.error().code() != ErrorCode::Overloaded || attempt == 60'000)
        return reply ? reply->getValue().cStr() : reply.error().message();
      node.sleep(std::chrono::milliseconds(1)).wait().value();
    }
  }

  Program primary{{"replicated_kv_server", "primary", "127.0.0.1:0"}};
  Words addresses{primary.address()};
  std::optional<Program> backups[2];
  Node node;
};

/// Writers that each read their write back through a balanced reference.
struct Load : Cluster {
  static constexpr size_t kWriters = 8;

  Task<> write() {
    while (started < goal) {
      const size_t number = started++;
      auto request = writes.putRequest();
      request.setKey(keyOf(number));
      request.setValue(valueOf(number));
      const auto written = co_await request.send();
      acknowledged[written->getVersion()] = number;
      auto reading = get(reads, keyOf(number));
      const auto read = co_await reading;
      BOOST_TEST(read->getValue().cStr() == valueOf(number));
    }
  }

  /// Has `count` more writes acknowledged, and calls `midway` with some of them in flight.
  void runWrites(size_t count, const std::function<void()>& midway) {
    goal += count;
    std::vector<Pending<void>> writers(kWriters);
    for (Pending<void>& writer : writers) writer = node.start(write());
    while (started < goal - count / 2 && !writers[0].ready())
      node.sleep(std::chrono::microseconds(100)).wait().value();
    midway();
    for (Pending<void>& writer : writers) writer.wait().value();
  }

  Ref<rkv::Primary> writes = node.connect<rkv::Primary>(addresses[0] + "/primary");
  // On a busy machine both backups may be without a lease.
  Ref<rkv::Replica> reads =
      node.balance<rkv::Replica>("replica", Members::list(addresses), {.maxAttempts = 50, .retryRatio = 50});
  size_t started = 0;
  size_t goal = 0;
  std::map<uint64_t, size_t> acknowledged;  // By version.
};

}  // namespace

BOOST_AUTO_TEST_SUITE(replicated_kv)

BOOST_FIXTURE_TEST_CASE(no_acknowledged_write_is_lost_when_a_backup_is_killed_and_restarted, Load) {
  Program watcher({"replicated_kv_client", "watch", addresses[0]});
  watcher.awaitErr("watching");
  runWrites(200, [&] { backups[0].reset(); });
  primary.awaitErr("evicted a backup");
  runWrites(200, [&] {
    backups[0].emplace(Words{"replicated_kv_server", "backup", addresses[1], addresses[0]});
    backups[0]->address();
    // The last key in the table's order is the last to be copied.
    BOOST_TEST(readFrom(addresses[1], keyOf(99)) == valueOf(99));
  });

  BOOST_REQUIRE(acknowledged.size() == 400U);
  Words expected;
  for (const auto& [version, number] : acknowledged) {
    for (const std::string& address : addresses)
      BOOST_TEST(readFrom(address, keyOf(number)) == valueOf(number));
    expected.push_back(std::to_string(version) + " " + keyOf(number) + "=" + valueOf(number));
  }
  watcher.awaitOut("\n400 [^\n]*\n");
  primary.signal(SIGKILL);
  const Outcome watched = watcher.finish();
  BOOST_TEST(watched.is(1, "the primary has gone"));
  BOOST_TEST(watched.lines() == expected, boost::test_tools::per_element());
}

BOOST_FIXTURE_TEST_CASE(a_frozen_backup_never_answers_with_an_old_value, Cluster) {
  BOOST_TEST(run({"replicated_kv_client", "put", "k", "old", addresses[0]}).is(0, "^version 1\n$"));
  BOOST_TEST(readFrom(addresses[1], "k") == "old");
  backups[0]->freeze();
  BOOST_TEST(run({"replicated_kv_client", "put", "k", "new", addresses[0]}).is(0, "^version 2\n$"));
  backups[0]->signal(SIGCONT);
  BOOST_TEST(readFrom(addresses[1], "k") == "new");
}

BOOST_AUTO_TEST_CASE(a_backup_that_has_not_caught_up_sends_its_readers_elsewhere) {
  Program primary({"replicated_kv_server", "primary", "127.0.0.1:0"});
  Program orphan({"replicated_kv_server", "backup", "127.0.0.1:0", "unix:" BIN_DIR "/no-such-socket"});
  const std::string good = primary.address(), behind = orphan.address();
  BOOST_TEST(run({"replicated_kv_client", "put", "k", "v", good}).is(0, "version 1"));
  BOOST_TEST(run({"replicated_kv_client", "get", "k", behind}).is(1, "has not caught up"));
  BOOST_TEST(run({"replicated_kv_client", "get", "k", behind, good}).is(0, "^v\n$"));
  BOOST_TEST(run({"replicated_kv_client", "get", "k", good, behind}).is(0, "^v\n$"));
  BOOST_TEST(run({"replicated_kv_client", "get", "other", good}).is(1, "no such key: other"));
}

BOOST_AUTO_TEST_CASE(failures_are_explained) {
  BOOST_TEST(run({"replicated_kv_server", "leader"}).is(2, "^Usage"));
  BOOST_TEST(run({"replicated_kv_client", "put", "k"}).is(2, "^Usage"));
  BOOST_TEST(run({"replicated_kv_server", "backup", "127.0.0.1:0", "nowhere"}).is(1, "bad address"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
