#pragma once

#include <errand/transport/base/types.h>

#include <map>
#include <mutex>
#include <vector>

namespace errand::detail {

/// The memory that is known to keep its pages until further notice: large Buffers, and regions that the
/// application has registered. Only for these may a device's registration be kept. Any thread may use this.
class StableMemory : Immovable {
 public:
  struct Range {
    Bytes bytes;
    /// The application asked for it, so its registration does not make way for others.
    bool requested;
  };

  class Observer {
   public:
    /// The range that begins at `start` is about to go. Called with `mutex()` held, on any thread.
    virtual void onGone(const std::byte* start) = 0;

   protected:
    ~Observer() = default;
  };

  /// False if it overlaps a range that is known already.
  bool add(const Range& range);
  void remove(const std::byte* start);

  void observe(Observer& observer);
  void forget(Observer& observer);

  /// Observers guard what they keep about ranges with this too.
  std::recursive_mutex& mutex() { return mutex_; }
  /// The range that holds all of `bytes`, or null. The caller holds `mutex()`.
  const Range* find(Bytes bytes) const;

 private:
  std::recursive_mutex mutex_;
  std::map<const std::byte*, Range> ranges_;
  std::vector<Observer*> observers_;
};

}  // namespace errand::detail
