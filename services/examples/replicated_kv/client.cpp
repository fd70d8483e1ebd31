// Writes, reads and watches a replicated key-value store. See README.md.
#include <iostream>

#include "replicated_kv.errand.h"

namespace {

using Words = std::vector<std::string>;

constexpr const char* kUsage =
    "Usage: replicated_kv_client put KEY VALUE [PRIMARY]\n"
    "       replicated_kv_client get KEY [SERVER...]\n"
    "       replicated_kv_client watch [PRIMARY]\n"
    "The primary's default is 127.0.0.1:7000, and the servers' is that with ports 7001 and 7002.\n";

class Printer final : public rkv::ListenerActor {
  errand::Task<> changed(ChangedCall call) override {
    const auto change = call.params();
    std::cout << change.getVersion() << ' ' << change.getKey().cStr() << '=' << change.getValue().cStr()
              << std::endl;
    co_return;
  }
};

void put(const errand::Ref<rkv::Primary>& primary, const std::string& key, const std::string& value) {
  auto request = primary.putRequest();
  request.setKey(key);
  request.setValue(value);
  const uint64_t version = request.send().wait()->getVersion();
  std::cout << "version " << version << '\n';
}

void get(errand::Node& node, const std::string& key, Words servers) {
  if (servers.empty()) servers = {"127.0.0.1:7000", "127.0.0.1:7001", "127.0.0.1:7002"};
  const auto replicas = node.balance<rkv::Replica>("replica", errand::Members::list(servers));
  auto request = replicas.getRequest();
  request.setKey(key);
  std::cout << request.send().wait()->getValue().cStr() << '\n';
}

/// The primary calls back over this client's own connection. Only the primary holds the owned listener, so
/// the listener's end says that the primary has dropped it or is gone.
void watch(errand::Node& node, const errand::Ref<rkv::Primary>& primary) {
  errand::Pending<errand::ActorEnd> end;
  {
    const auto listener = node.spawnOwned<Printer>().ref();
    end = listener.monitor();
    auto request = primary.watchRequest();
    request.setListener(listener);
    request.send().wait().value();
  }
  std::cerr << "watching\n";
  end.wait().value();
  throw std::runtime_error("the primary has gone, or has dropped this watcher");
}

}  // namespace

int main(int argc, char** argv) try {
  const Words words(argv + 1, argv + argc);
  const std::string verb = words.empty() ? "" : words[0];
  errand::Node node;
  const auto primaryAt = [&](size_t index) {
    return node.connect<rkv::Primary>((index < words.size() ? words[index] : "127.0.0.1:7000") + "/primary");
  };
  if (verb == "put" && (words.size() == 3 || words.size() == 4)) {
    put(primaryAt(3), words[1], words[2]);
  } else if (verb == "get" && words.size() >= 2) {
    get(node, words[1], Words(words.begin() + 2, words.end()));
  } else if (verb == "watch" && words.size() <= 2) {
    watch(node, primaryAt(1));
  } else {
    std::cerr << kUsage;
    return 2;
  }
} catch (const std::exception& error) {
  std::cerr << "replicated_kv_client: " << error.what() << '\n';
  return 1;
}
