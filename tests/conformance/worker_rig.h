// The fixtures of the messaging API's tests: what rig.h is to nodes.
#pragma once

#include <errand/protocols/messaging.h>

#include "rig.h"

namespace errand::test {

using ByteList = std::vector<std::byte>;

inline constexpr Protocol kProtocols[] = {Protocol::Auto, Protocol::Eager, Protocol::Rendezvous};
/// Empty, short, one frame, a few frames, and beyond every default threshold.
inline constexpr size_t kSizes[] = {0, 1, 64, 5000, 100'000, kMiB + 3};

/// Workers that take turns in the test's thread. After the test, it checks that all their gauges come to
/// rest, and that their endpoints use the transport under test.
class WorkerRig {
 public:
  WorkerRig();
  ~WorkerRig();
  void teardown();

  Worker& addWorker(const Options& options = testOptions());
  void destroy(Worker& worker);
  /// A worker that is paused gets no turns, as if its thread were busy.
  void pause(Worker& worker);
  void resume(Worker& worker);

  /// Runs the workers until `condition` holds. If that takes longer than `patience()`, the test ends as
  /// failed.
  void until(const std::function<bool()>& condition, Where where = {});
  /// Runs the workers until the result is here, and takes it.
  template <class T>
  Result<T> finish(Future<T>& future, Where where = {}) {
    until([&] { return future.ready(); }, where);
    return future.result();
  }
  template <class T>
  Result<T> finish(Future<T>&& future, Where where = {}) {
    return finish(future, where);
  }

  /// Makes `receiver`, which listens at `address`, and `sender`, and opens `out` and `in` between them.
  void start();
  /// Another open connection to `receiver`: the dialler's endpoint, and the receiver's.
  std::pair<Endpoint, Endpoint> connect(Worker& from);
  /// Returns once `receiver` has seen all that was sent on `out`, and `sender` its answers.
  void settle(Where where = {});

  /// Change these before `start`.
  Options senderOptions = testOptions();
  Options receiverOptions = testOptions();
  uint64_t expectedCallbackExceptions = 0;

  Worker* sender = nullptr;
  Worker* receiver = nullptr;
  std::string address;
  Endpoint out;
  Endpoint in;

 private:
  struct Member {
    std::unique_ptr<Worker> worker;
    bool paused = false;
  };

  Member& member(const Worker& worker);
  bool turn();
  void doze();

  std::list<Member> members_;
};

/// A WorkerRig that has been started.
struct WorkerPair : WorkerRig {
  void setup() { start(); }
};

}  // namespace errand::test
