// Locks for the tasks and re-entrant handlers of one node. Waiting for one blocks no thread.
#pragma once

#include <errand/rpc/node.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace errand {

namespace detail {
class Permits;
}  // namespace detail

/// A hold on a Semaphore or a Mutex, which ends when this is destroyed. It may outlive them, and the node.
class [[nodiscard]] Permit {
 public:
  Permit() = default;
  Permit(Permit&&) noexcept = default;
  Permit& operator=(Permit other) noexcept {
    std::swap(permits_, other.permits_);
    std::swap(count_, other.count_);
    return *this;
  }
  ~Permit() { release(); }

  /// False if it holds nothing.
  explicit operator bool() const { return static_cast<bool>(permits_); }
  void release();

 private:
  friend class detail::Permits;
  detail::Rc<detail::Counted> permits_;
  size_t count_ = 0;
};

/// Grants its permits strictly in the order asked, so a large request is never starved. A wait that is
/// cancelled, or whose result is dropped, takes nothing. Destroying it fails those that wait as Cancelled.
class Semaphore : detail::Immovable {
 public:
  /// For use in handlers, tasks and callbacks, as by an actor, whose constructor has no node yet.
  explicit Semaphore(size_t permits) : Semaphore(nullptr, permits) {}
  /// For use anywhere on the node's thread.
  Semaphore(Node& node, size_t permits) : Semaphore(&detail::schedulerOf(node), permits) {}
  ~Semaphore();

  /// Fails as InvalidArgument if it has fewer in all.
  Pending<Permit> acquire(size_t count = 1);
  /// Holds nothing if it would have to wait.
  Permit tryAcquire(size_t count = 1);
  size_t available() const;

 private:
  Semaphore(detail::Scheduler* node, size_t permits);

  const detail::Rc<detail::Scheduler> node_;
  const detail::Rc<detail::Counted> permits_;
};

/// A Semaphore of one. It is not recursive.
class Mutex {
 public:
  Mutex() : semaphore_(1) {}
  explicit Mutex(Node& node) : semaphore_(node, 1) {}

  Pending<Permit> lock() { return semaphore_.acquire(); }
  Permit tryLock() { return semaphore_.tryAcquire(); }

 private:
  Semaphore semaphore_;
};

/// A Mutex for each key, which takes memory only while it is held.
class KeyedMutex : detail::Immovable {
 public:
  KeyedMutex() = default;
  explicit KeyedMutex(Node& node) : node_(&detail::schedulerOf(node)) {}
  ~KeyedMutex();

  Pending<Permit> lock(std::string_view key);
  Permit tryLock(std::string_view key);
  /// The keys that are held.
  size_t size() const { return locks_.size(); }

 private:
  friend class detail::Permits;
  using Locks = std::map<std::string, detail::Permits*, std::less<>>;
  detail::Rc<detail::Permits> permitsFor(std::string_view key);

  const detail::Rc<detail::Scheduler> node_{};
  Locks locks_;
};

}  // namespace errand
