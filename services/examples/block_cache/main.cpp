// A node of the cache, or a load on it, inside a libevent loop.
#include <errand/rpc/libevent.h>

#include <csignal>
#include <iostream>

#include "load.h"
#include "store.h"

namespace {

constexpr const char* kUsage =
    "Usage: block_cache serve ADDRESS [MEMBERS [MEMORY]]\n"
    "       block_cache load [MEMBERS [KEYS]]\n"
    "MEMBERS is etcd://HOST:PORT/PREFIX, or addresses with commas between. Both run until SIGTERM or "
    "SIGINT.\n";
constexpr const char* kDefaultMembers = "127.0.0.1:7001,127.0.0.1:7002,127.0.0.1:7003";

errand::Task<> serve(errand::Node& node, errand::Pending<> stop, std::string address, std::string members,
                     std::string memory) {
  const errand::PagePool pool(node.allocate(errand::parseBytes(memory).value()).value(),
                              block_cache::kPageBytes);
  const auto cluster = node.cluster<block_cache::Store>("cache", errand::Members::parse(members));
  node.publish("cache", node.spawn<block_cache::PageStore>(cluster, pool));
  address = node.listen(address);
  if (members.starts_with("etcd://")) (void)node.announce(members);
  std::cout << "listening on " << address << std::endl;
  (void)co_await stop;
  (co_await node.drain()).value();
}

errand::Task<> load(errand::Node& node, errand::Pending<> stop, std::string members, std::string keys) {
  block_cache::Load work(node, errand::Members::parse(members), std::max(std::stoull(keys), 1ULL));
  for (errand::TimePoint shown; !stop.ready();) {
    co_await work.runBatch();
    if (node.now() - shown < std::chrono::milliseconds(250)) continue;
    std::cout << work.report() << std::endl;
    shown = node.now();
  }
  std::cout << "in all: " << work.report() << std::endl;
  if (work.wrong + work.failed > 0) throw std::runtime_error(work.report());
}

}  // namespace

int main(int argc, char** argv) try {
  const auto argument = [&](int index, const char* otherwise) {
    return std::string(index < argc ? argv[index] : otherwise);
  };
  const bool serves = argument(1, "") == "serve" && argc >= 3 && argc <= 5;
  if (!serves && (argument(1, "") != "load" || argc > 4)) {
    std::cerr << kUsage;
    return 2;
  }
  const std::unique_ptr<event_base, decltype(&event_base_free)> base(event_base_new(), event_base_free);
  errand::Options options;
  options.log = [](errand::LogLevel level, std::string_view line) {
    if (level == errand::LogLevel::Warning) std::cerr << line << '\n';
  };
  errand::Status outcome;
  errand::Node node(options);
  const errand::LibeventDriver driver(node, base.get());

  errand::Promise<> stop(node);
  std::vector<std::unique_ptr<event, decltype(&event_free)>> signals;
  for (const int number : {SIGTERM, SIGINT}) {
    const auto fulfil = [](evutil_socket_t, short, void* promise) {
      static_cast<errand::Promise<>*>(promise)->fulfil();
    };
    event_add(signals.emplace_back(evsignal_new(base.get(), number, fulfil, &stop), event_free).get(),
              nullptr);
  }
  node.start(serves
                 ? serve(node, stop.pending(), argv[2], argument(3, kDefaultMembers), argument(4, "256MiB"))
                 : load(node, stop.pending(), argument(2, kDefaultMembers), argument(3, "4096")))
      .then([&](errand::Status ended) {
        outcome = std::move(ended);
        event_base_loopbreak(base.get());
      });
  event_base_dispatch(base.get());
  outcome.value();
} catch (const std::exception& error) {
  std::cerr << "block_cache: " << error.what() << '\n';
  return 1;
}
