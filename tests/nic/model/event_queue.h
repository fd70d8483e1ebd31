#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>

namespace nic {

/// Completion, asynchronous or DEVX events, behind a descriptor that is readable while any are queued.
/// The client owns the descriptor, and its reads are diverted to pop().
class EventQueue {
 public:
  enum class Kind { kCompletion, kAsync, kDevx };

  explicit EventQueue(Kind kind);

  Kind kind() const { return kind_; }
  int fd() const { return fd_; }
  size_t eventBytes() const;

  /// Queues an event for the object that the client knows as `handle`. `reported`, if given, is incremented
  /// when the client reads it: libibverbs waits for that many acknowledgements when it destroys the object.
  void push(uint64_t handle, uint32_t type, uint32_t* reported);

  /// Moves the oldest event to `to`, which has room for eventBytes(). False if there is none.
  bool pop(void* to);

  /// Drops the unread events of an object that is going away.
  void forget(const uint32_t* reported);

  /// The card has been removed. No more events are queued, and the descriptor is readable for ever.
  void hangUp();

  /// The client has closed the descriptor.
  void detach();

 private:
  struct Event {
    uint64_t handle;
    uint32_t type;
    uint32_t* reported;
  };

  void clearReadiness() const;

  Kind kind_;
  int fd_;
  bool hungUp_ = false;
  std::deque<Event> events_;
};

}  // namespace nic
