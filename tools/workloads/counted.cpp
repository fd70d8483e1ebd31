// Both sides of a call in one thread over shared memory, with no waiting, for tools/scripts/counts to count.
// ERRAND_TRANSPORTS chooses another transport.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "service.h"

namespace workloads {
namespace {

constexpr std::string_view kShapes[] = {"echo",        "stat",     "from-handler", "metadata",
                                        "intercepted", "balanced", "all",          "lone"};

/// Runs callers that each make `count` calls: kCallsInFlight of them, or for "lone" one.
void run(std::string_view shape, uint32_t count) {
  const size_t callers = shape == "lone" ? 1 : kCallsInFlight;
  errand::Options options;
  options.set("transports", "shm").value();
  errand::Node server(options), client(options);
  server.publish("work", server.spawn<Service>());
  const std::string address = server.listen("127.0.0.1:0");

  const bool all = shape == "all";
  if (all || shape == "intercepted") {
    for (auto* node : {&server, &client}) node->intercept(std::make_shared<EmptyInterceptor>());
  }
  const auto work = all || shape == "balanced"
                        ? client.balance<Work>("work", errand::Members::list({address}))
                        : client.connect<Work>(address + "/work");
  auto relay = client.spawn<Service>(work, all);

  size_t running = callers;
  errand::Status status;
  const auto ended = [&](auto result) {
    if (!result.ok()) status = result.error();
    --running;
  };
  for (size_t caller = 0; caller < callers; ++caller) {
    if (all || shape == "from-handler") {
      auto request = relay.ref().relayRequest();
      request.setCount(count);
      request.timeout(std::chrono::hours(1)).send().then(ended);
    } else {
      client.start(shape == "stat" ? stats(work, count) : echoes(work, count, shape == "metadata"))
          .then(ended);
    }
  }
  // On the NIC model, waiting for that keeps polls that find nothing out of the count.
  const auto settle = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "nicModelSettle"));
  while (running > 0) {
    for (errand::Node* node : {&client, &server}) {
      node->progress();
      if (settle != nullptr) settle();
    }
  }
  status.value();
}

}  // namespace
}  // namespace workloads

int main(int argc, char** argv) {
  const long count = argc == 3 ? std::strtol(argv[2], nullptr, 10) : 0;
  if (count <= 0 || count > UINT32_MAX ||
      std::ranges::count(workloads::kShapes, std::string_view(argv[1])) == 0) {
    fputs("Usage: errand_counted SHAPE CALLS_PER_CALLER\nShapes:", stderr);
    for (const std::string_view shape : workloads::kShapes) fprintf(stderr, " %s", shape.data());
    fputs("\n", stderr);
    return 2;
  }
  try {
    workloads::run(argv[1], static_cast<uint32_t>(count));
  } catch (const std::exception& exception) {
    fprintf(stderr, "errand_counted: %s\n", exception.what());
    return 1;
  }
}
