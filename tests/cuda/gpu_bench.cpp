// GPU memory between two processes, against the same work without Errand or without the GPU.
#include <iostream>

#include "gpu_rig.h"

namespace errand::test {
namespace {

struct GpuBench : WithGpu {
  /// To a server in another process, with default options but for the transport.
  std::function<void()> sender(const char* transport, const SharedBuffer& from) {
    Options options;
    options.transports = transport;
    options.readEnvironment = false;
    ChildProcess& child = servers.emplace_back(kGpuServer, withOptions({"127.0.0.1:0"}, options));
    while (!child.said("listening on ")) BOOST_TEST_REQUIRE(!child.ending(), child.output());
    const auto target = clients.emplace_back(options).connect<Probe>(*child.said("listening on ") + "/probe");
    return [target, from] {
      auto request = target.scriptRequest();
      request.setTag(from.kind() == nullptr ? 1 : 0);
      request.setBulk(request.attach(from));
      request.send().wait().value();
    };
  }

  /// Medians of nine alternating rounds. The model's times mean nothing, so there it only runs.
  void compare(const char* what, const std::function<void()>& work,
               const std::function<void()>& floor) const {
    const int repeats = cuda_model::present() ? 1 : 4;
    std::array<std::vector<double>, 2> rates;
    for (int round = -1; round < 9; ++round) {
      for (const int side : {0, 1}) {
        const TimePoint began = now();
        for (int i = 0; i < repeats; ++i) (side == 0 ? work : floor)();
        if (round >= 0)
          rates[side].push_back(static_cast<double>(repeats * sizeBytes) /
                                static_cast<double>((now() - began).count()));
      }
    }
    for (auto& side : rates) std::ranges::sort(side);
    if (cuda_model::present()) return;
    std::cout << what << ": " << rates[0][4] << " against " << rates[1][4] << " GB/s, a ratio of "
              << rates[0][4] / rates[1][4] << " (target 0.8)\n";
  }

  const size_t sizeBytes = cuda_model::present() ? kMiB : 1024 * kMiB;
  std::list<ChildProcess> servers;
  std::list<Node> clients;
};

BOOST_FIXTURE_TEST_CASE(gpu_bench, GpuBench) {
  const SharedBuffer onDevice = upload(pattern(sizeBytes, 1));
  const Buffer other = cuda->allocate(sizeBytes).value();
  UserStream stream;
  compare("GPU to GPU on one host, against cudaMemcpy", sender("shm,tcp", onDevice), [&] {
    stream.copy(other.bytes(), onDevice.bytes());
    stream.synchronize();
  });
  BOOST_TEST(clients.front().counters().bytesDeviceStaged == 0U);
  const SharedBuffer onHost = patternBuffer(clients.front(), sizeBytes, 2);
  compare("GPU over TCP, against host memory", sender("tcp", onDevice), sender("tcp", onHost));
}

}  // namespace
}  // namespace errand::test
