// Links between two loops of one process. Frames go through rings, and large payloads are copied once or
// shared.
#pragma once

#include <errand/transport/link.h>
#include <errand/transport/system/waker.h>

namespace errand::detail {

/// One end of such a link, which may pass between threads. Destroying it fails the other end.
class ThreadPort : Immovable {
 public:
  using Pair = std::pair<std::unique_ptr<ThreadPort>, std::unique_ptr<ThreadPort>>;
  struct Shared;

  /// The ends for the loops that have these bells. `ringBytes` is a power of two.
  static Result<Pair> makePair(size_t ringBytes, std::shared_ptr<Doorbell> first,
                               std::shared_ptr<Doorbell> second);
  /// On the thread of the loop that the port was made for.
  static std::unique_ptr<Link> open(std::unique_ptr<ThreadPort> port, Waker& waker);

  ThreadPort(std::shared_ptr<Shared> shared, size_t side) : shared_(std::move(shared)), side_(side) {}
  ~ThreadPort() { close(); }

 private:
  class Open;
  void close();

  const std::shared_ptr<Shared> shared_;
  const size_t side_;
};

}  // namespace errand::detail
