// Pushes a tensor to a tensor_server, pulls it back into the same memory, and checks every element. All the
// while it makes small control calls over the same connection, and reports how long they took.
#include <algorithm>
#include <cstdio>
#include <iostream>
#include <random>

#include "tensor.errand.h"

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr const char* kUsage =
    "Usage: tensor_worker [ADDRESS [SIZE [NAME]]]\nThe defaults are 127.0.0.1:7000, 64MiB and weights.\n";

/// The seconds that each control call took, sorted. They follow one another until `busy` is ready.
template <class T>
std::vector<double> controlCallsDuring(const errand::Ref<tensor::Store>& store,
                                       const errand::Pending<T>& busy) {
  std::vector<double> times;
  do {
    const Clock::time_point start = Clock::now();
    store.statusRequest().send().wait().value();
    times.push_back(Seconds(Clock::now() - start).count());
  } while (!busy.ready());
  std::sort(times.begin(), times.end());
  return times;
}

/// Takes the result of a step that moves `sizeBytes`, and prints its row.
template <class T>
T measure(const char* step, size_t sizeBytes, const errand::Ref<tensor::Store>& store,
          errand::Pending<T> busy) {
  const Clock::time_point start = Clock::now();
  const std::vector<double> times = controlCallsDuring(store, busy);
  const double speed = static_cast<double>(sizeBytes) / Seconds(Clock::now() - start).count();
  errand::Result<T> result = busy.wait();
  if (result) {
    printf("%-5s %6.2f %14zu %10.0f %10.0f %10.0f\n", step, speed / 1e9, times.size(),
           times[times.size() / 2] * 1e6, times[times.size() * 99 / 100] * 1e6, times.back() * 1e6);
  }
  return std::move(result).value();
}

float element(size_t index, uint32_t seed) { return static_cast<float>((index + seed) % 16'777'213); }

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 4 || (argc > 1 && argv[1][0] == '-')) {
    std::cerr << kUsage;
    return 2;
  }
  const uint64_t sizeBytes = errand::parseBytes(argc > 2 ? argv[2] : "64MiB").value();
  if (sizeBytes % sizeof(float) != 0) throw std::runtime_error("the size must be a multiple of 4");
  const std::string name = argc > 3 ? argv[3] : "weights";

  errand::Node node;
  const errand::Buffer memory = node.allocate(sizeBytes).value();
  const std::span elements(reinterpret_cast<float*>(memory.data()), sizeBytes / sizeof(float));
  const uint32_t seed = std::random_device()();
  for (size_t i = 0; i < elements.size(); ++i) elements[i] = element(i, seed);

  const auto store =
      node.connect<tensor::Store>(std::string(argc > 1 ? argv[1] : "127.0.0.1:7000") + "/tensors");
  store.statusRequest().send().wait().value();
  printf("%s over %s\n", errand::formatBytes(sizeBytes).c_str(),
         store.connection().value().transport.c_str());
  printf("%-5s %6s %14s %10s %10s %10s\n", "step", "GB/s", "control calls", "median us", "99% us",
         "worst us");
  measure("idle", 0, store, node.sleep(std::chrono::milliseconds(50)));

  auto push = store.pushRequest();
  push.setName(name);
  push.setShape({elements.size()});
  push.setData(push.attach(memory.bytes()));
  const uint64_t version = measure("push", sizeBytes, store, push.send()).getVersion();

  std::fill(elements.begin(), elements.end(), -1.0F);
  auto pull = store.pullRequest();
  pull.setName(name);
  pull.receiveInto(&tensor::Store::PullResults::Reader::getData, memory.bytes());
  if (measure("pull", sizeBytes, store, pull.send()).getVersion() != version)
    throw std::runtime_error("another worker has replaced " + name);

  for (size_t i = 0; i < elements.size(); ++i) {
    if (elements[i] != element(i, seed)) throw std::runtime_error("the tensor came back wrong");
  }
  const errand::Counters& counters = node.counters();
  printf("the tensor came back intact, with %s of it staged\n",
         errand::formatBytes(counters.bytesStaged).c_str());
} catch (const std::exception& error) {
  std::cerr << "tensor_worker: " << error.what() << '\n';
  return 1;
}
