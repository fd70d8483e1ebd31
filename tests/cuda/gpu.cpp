#include "gpu.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <random>

namespace cuda_model {
namespace {

std::byte* map(int file, size_t sizeBytes, int protection) {
  void* at = mmap(nullptr, sizeBytes, protection, MAP_SHARED, file, 0);
  if (at == MAP_FAILED) throw std::bad_alloc();
  return static_cast<std::byte*>(at);
}

}  // namespace

Allocation::Allocation(int descriptor, size_t size, uint64_t number, bool fromPeer)
    : file(descriptor),
      sizeBytes(size),
      id(number),
      imported(fromPeer),
      address(map(file, size, PROT_NONE)),
      bytes(map(file, size, PROT_READ | PROT_WRITE)) {}

Allocation::~Allocation() {
  munmap(address, sizeBytes);
  munmap(bytes, sizeBytes);
  close(file);
}

Gpu& Gpu::get() {
  static Gpu* const gpu = new Gpu;
  return *gpu;
}

void Gpu::retain() {
  if (retained++ == 0) thread_ = std::thread(&Gpu::work, this);
}

void Gpu::release(Lock& lock) {
  if (retained == 1) synchronize(lock, nullptr);
  if (--retained > 0) return;
  std::thread thread = std::move(thread_);
  notify();
  lock.unlock();
  thread.join();
}

std::shared_ptr<Allocation> Gpu::find(Pointer start, size_t sizeBytes) const {
  const auto after = allocations.upper_bound(start);
  if (after == allocations.begin()) return nullptr;
  const auto& [base, allocation] = *std::prev(after);
  return start - base + sizeBytes <= allocation->sizeBytes ? allocation : nullptr;
}

bool Gpu::isPinned(const void* start, size_t sizeBytes) const {
  const auto* first = static_cast<const std::byte*>(start);
  const auto after = pinned.upper_bound(first);
  return after != pinned.begin() && first - std::prev(after)->first + sizeBytes <= std::prev(after)->second;
}

CUstream_st* Gpu::find(Stream stream) {
  if (stream == nullptr) return &streams.front();
  return std::ranges::any_of(streams, [&](const CUstream_st& known) { return &known == stream; }) ? stream
                                                                                                  : nullptr;
}

void Gpu::enqueue(CUstream_st& stream, CUstream_st::Work work) {
  stream.queue.push_back(std::move(work));
  notify();
}

void Gpu::synchronize(Lock& lock, const CUstream_st* stream) {
  ++counts["blocking"];
  changed_.wait(lock, [&] {
    return std::ranges::all_of(streams, [&](const CUstream_st& one) {
      return one.queue.empty() || (stream != nullptr && &one != stream);
    });
  });
}

void Gpu::work() {
  std::mt19937 dice;
  for (Lock lock(mutex); retained > 0;) {
    std::vector<CUstream_st*> runnable;
    bool waiting = false;
    for (CUstream_st& stream : streams) {
      if (stream.queue.empty() || paused) continue;
      const auto& ready = stream.queue.front().ready;
      !ready || ready() ? runnable.push_back(&stream) : void(waiting = true);
    }
    if (runnable.empty()) {
      // Nothing tells it when the host writes a word that a stream waits for.
      waiting ? void(changed_.wait_for(lock, std::chrono::microseconds(200))) : changed_.wait(lock);
      continue;
    }
    CUstream_st& stream = *runnable[dice() % runnable.size()];
    auto run = std::move(stream.queue.front().run);
    const auto [failure, count] = failures["device"];
    lock.unlock();
    if (dice() % 8 == 0) std::this_thread::sleep_for(std::chrono::microseconds(dice() % 200));
    std::exchange(run, nullptr)(count > 0 ? failure : kSuccess);
    lock.lock();
    stream.queue.pop_front();
    notify();
  }
}

}  // namespace cuda_model
