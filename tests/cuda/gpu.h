// The state of the modelled GPU. api.cpp gives it the driver's interface.
#pragma once

#include <errand/transport/cuda/driver.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <thread>

/// One queue of work, which the model's thread runs late, and in no order with other streams.
struct CUstream_st {
  struct Work {
    /// Whether it may run yet. Null is always.
    std::function<bool()> ready;
    /// Given the device's failure, if it has one. It runs without the lock.
    std::function<void(errand::detail::cuda::Code)> run;
  };
  std::deque<Work> queue;
};

namespace cuda_model {

using namespace errand::detail::cuda;

/// The program sees addresses that fault when they are touched. The model uses a second mapping of the same
/// file, which also stands for the allocation as a dma-buf and in an IPC handle.
struct Allocation {
  Allocation(int descriptor, size_t size, uint64_t number, bool fromPeer);
  Allocation(const Allocation&) = delete;
  ~Allocation();

  const int file;
  const size_t sizeBytes;
  const uint64_t id;
  const bool imported;
  std::byte* const address;
  std::byte* const bytes;
};

class Gpu {
 public:
  using Lock = std::unique_lock<std::mutex>;
  /// It is never destroyed, since a program may free memory as it exits.
  static Gpu& get();

  /// Its thread runs only while the context is retained.
  void retain();
  void release(Lock& lock);
  bool onOwnThread() const { return std::this_thread::get_id() == thread_.get_id(); }

  /// Null unless one holds all of these bytes.
  std::shared_ptr<Allocation> find(Pointer start, size_t sizeBytes) const;
  bool isPinned(const void* start, size_t sizeBytes) const;

  /// Null if there is no such stream. 0 is the default one.
  CUstream_st* find(Stream stream);
  void enqueue(CUstream_st& stream, CUstream_st::Work work);
  /// Null is all of them.
  void synchronize(Lock& lock, const CUstream_st* stream);
  void notify() { changed_.notify_all(); }

  std::mutex mutex;
  bool started = false;
  bool paused = false;
  int retained = 0;
  uint64_t lastId = 0;
  std::map<Pointer, std::shared_ptr<Allocation>> allocations;
  std::map<const std::byte*, size_t> pinned;
  std::list<CUstream_st> streams{1};
  std::map<std::string, uint64_t, std::less<>> counts;
  std::map<std::string, std::pair<Code, unsigned>, std::less<>> failures;

 private:
  void work();

  std::condition_variable changed_;
  std::thread thread_;
};

}  // namespace cuda_model
