#pragma once

#include <errand/protocols/base/wire.h>
#include <errand/transport/base/arbiter.h>
#include <errand/transport/base/job.h>

namespace errand::detail {

class Offer;
class Outbox;

/// Sends the chunks of all a connection's offers, one from each in turn, within the one window that the peer
/// gives. Only bytes that have left count against it, so an offer that waits for its source holds up no
/// other.
class ChunkScheduler final : public Contender, Job {
 public:
  explicit ChunkScheduler(Outbox& outbox) : outbox_(outbox) {}

  /// The offer has bytes that are wanted and ready.
  void enter(Offer& offer);
  /// False if the peer broke the protocol.
  [[nodiscard]] bool onWindow(const wire::Window& window);
  void close();

 private:
  Turn takeTurn() override;
  void run() override;

  Outbox& outbox_;
  List<Offer, ChunkScheduler> ready_;
  uint64_t sentBytes_ = 0;
  uint64_t limitBytes_ = 0;
  uint64_t sentAtPause_ = 0;
  uint64_t turnBytes_ = 0;  // Of the first that is ready.
  bool waited_ = false;
};

}  // namespace errand::detail
