#pragma once

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <string>

#include "device.h"

namespace nic {

/// The one lock on the model. Clients go first, so that a long transfer does not hold up their commands.
class ModelLock {
 public:
  void lock();
  void unlock() { mutex_.unlock(); }
  void lockAfterClients();

  /// In a forked child, where the waiters are gone.
  void forgetWaiters() { waiters_ = 0; }

 private:
  std::mutex mutex_;
  std::atomic<int> waiters_ = 0;
};

/// A device and the thread that steps it.
class Engine {
 public:
  /// Call with the lock held.
  Engine(const std::string& directory, Device::EventRegistry& events, ModelLock& lock);
  Engine(const Engine&) = delete;

  /// Call without the lock.
  ~Engine();

  Device& device() { return device_; }

 private:
  void run();

  ModelLock& lock_;
  Device device_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> stopping_ = false;
  pthread_t thread_{};
};

}  // namespace nic
