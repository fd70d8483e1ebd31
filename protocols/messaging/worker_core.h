#pragma once

#include <errand/protocols/connection/engine.h>
#include <errand/protocols/messaging/peer.h>
#include <errand/protocols/messaging/routes.h>
#include <errand/protocols/messaging/tags.h>
#include <errand/protocols/messaging/wire.h>
#include <errand/protocols/rma/remote_access.h>

#include <atomic>
#include <mutex>

namespace errand::detail {

/// What a Worker is. It outlives the Worker, shut down, for as long as any handle refers to it.
class WorkerCore final : public Home {
 public:
  struct Callbacks {
    std::function<void(const Endpoint&)> onAccept;
    Worker::ErrorCallback onClose;
    Worker::ErrorCallback onLoss;
  };

  explicit WorkerCore(Rc<Engine> engine);
  static WorkerCore& of(const Worker& worker) { return worker.core_; }
  [[gnu::cold, gnu::noinline]] static Error forkedChildError();
  static Error destroyedError();

  Engine& engine() const { return *engine_; }
  Routes& routes() { return routes_; }
  Tags& tags() { return tags_; }
  rma::RemoteAccess& remoteAccess() { return remoteAccess_; }
  Callbacks& callbacks() { return callbacks_; }
  const List<Peer>& peers() const { return peers_; }
  Peer& addPeer(Connection& connection);
  /// Has a flight that depends on no peer cancelled, with Urgency::Now, when the worker ends. That must not
  /// have happened.
  void track(Flight& flight) {
    flight.Listed<Flight>::unlink();
    flights_.pushBack(flight);
  }

  KeptTotals& keptTotals() { return keptTotals_; }
  uint64_t& openSends() { return openSends_; }
  WorkerGauges gauges() const;
  Status checkRoomToWait(size_t waitingReceives) const;
  /// Puts a header where its sender cannot change it, until the next call.
  Bytes copyHeader(Bytes header) {
    copyBytes(header_, header);
    return {header_, header.size()};
  }

  /// Runs the callback now.
  void reportAccept(const Endpoint& endpoint);
  /// These run no user code, but queue it.
  void reportClose(const Endpoint& endpoint, const Error& error);
  void reportLoss(const Endpoint& endpoint, const Error& error);

  // These keep the worker alive while they run user code, which may destroy the Worker.
  bool progress();
  void run();
  bool runUntil(const std::function<bool()>& condition, Duration timeout);
  Status waitFor(const Flight* flight) override;
  bool arm();

  // From any thread.
  void stop();
  Status submit(std::function<void()> work);

  /// At once, or at the end of the turn that is under way.
  [[gnu::cold, gnu::noinline]] void shutDown();
  /// True from when the Worker is destroyed. No handler runs after that.
  bool ending() const { return ending_; }

 private:
  ~WorkerCore() override;
  template <class Done>
  void drive(Done done);
  void report(Worker::ErrorCallback Callbacks::*which, const Endpoint& endpoint, const Error& error);
  void noticeSubmitted() {
    if (hasSubmitted_.load(std::memory_order_relaxed)) [[unlikely]]
      loop_.post(submittedJob_);
  }
  void runSubmitted();
  [[gnu::noinline]] bool runUntilOrTimeout(const std::function<bool()>& condition, Duration timeout);

  const Rc<Engine> engine_;
  bool ending_ = false;
  bool tearingDown_ = false;
  std::atomic<bool> stopWanted_{false};
  std::atomic<bool> hasSubmitted_{false};
  Routes routes_{*this};
  Tags tags_{*this};
  rma::RemoteAccess remoteAccess_{*this};
  Callbacks callbacks_;
  List<Peer> peers_;
  List<Flight> flights_;
  uint64_t lastPeerId_ = 0;
  uint64_t openSends_ = 0;
  KeptTotals keptTotals_;

  std::mutex submittedMutex_;
  std::vector<std::function<void()>> submitted_;
  bool takesSubmissions_ = true;
  Calling<Job, WorkerCore, &WorkerCore::runSubmitted> submittedJob_{*this};

  alignas(8) std::byte header_[wire::kMaxHeaderBytes];
};

}  // namespace errand::detail
