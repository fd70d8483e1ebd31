// Calls without end, and a record of what their callers were told beside what ran.
#pragma once

#include <errand/transport/memory/mapping.h>

#include <map>

#include "rig.h"

namespace errand::test {

/// Counts each `script` call in the ledger of a Load, which outlives it. Its extra argument is
/// `Load::ledger()`. It says "identity " and its printed reference.
extern const ChildRole kLedgerServer;

class Load : detail::Immovable {
 public:
  /// A series of calls, each made when the one before has ended.
  struct Lane {
    Ref<Probe> target;
    size_t dataBytes = 0;
    size_t bulkBytes = 0;
    /// A reference to which the target passes each call on.
    std::string onward{};

    uint64_t successes = 0;
    /// The messages of its errors, a line each.
    std::string errors{};
  };

  explicit Load(Node& caller);
  ~Load();

  std::string ledger() const;
  const Lane& add(Lane lane);
  /// One more call like those of `lane`.
  void sendOne(const Lane& lane);

  uint64_t endings() const;
  /// Runs the nodes until every lane has had `count` more successes.
  void untilEachSucceeds(Rig& rig, uint64_t count, Where where = {}) const;
  /// Lets the last calls end. Checks that each ended once, ran once if it succeeded, never ran if it was not
  /// delivered, and did not run twice. Gives the number of failures in each delivery state.
  std::map<Delivery, size_t> stopAndCheck(Rig& rig);

 private:
  struct State;
  /// Shared with the callbacks, which run on when a test that has failed destroys its nodes.
  const std::shared_ptr<State> state_;
};

}  // namespace errand::test
