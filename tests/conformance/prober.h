#pragma once

#include <errand/rpc/errand.h>

#include <deque>
#include <functional>

#include "probe.errand.h"

namespace errand::test {

using NoteCall = Call<Note, Note>;
using NoteRequest = Request<Note, Note>;
using NoteReply = Reply<Note>;
using PendingNote = PendingCall<Note>;

/// Sets the tag, and data of that size whose pattern has the tag as its seed.
NoteRequest noted(NoteRequest request, uint64_t tag, size_t dataBytes = 0);
/// Whether `note` is as `noted` makes it.
bool isNote(Note::Reader note, uint64_t tag, size_t dataBytes = 0);

/// The actor of the conformance suite. probe.capnp says what its methods do.
class Prober : public ProbeActor {
 public:
  /// Lets the oldest call that is held go on.
  void release();
  /// Lets them all go on, and those still to come.
  void releaseAll();
  /// Makes `script` answer with `data` as a bulk field, from where it lies.
  void answerWithBulk(const std::shared_ptr<std::vector<std::byte>>& data);
  /// Handlers that are waiting to be released.
  size_t holding() const { return holding_; }

  /// The tag of each call, in the order that their handlers started.
  std::vector<uint64_t> started;
  /// Why held calls were woken without being released.
  std::vector<Error> interruptions;
  /// The handler of `script`. It may be a coroutine with captures, which live here.
  std::function<Task<>(NoteCall)> onScript;

 private:
  Task<> echo(NoteCall call) override;
  Task<> mirror(NoteCall call) override;
  Task<> hold(NoteCall call) override;
  Task<> holdAside(NoteCall call) override { return hold(std::move(call)); }
  Task<> hasty(NoteCall call) override { return hold(std::move(call)); }
  Task<> script(NoteCall call) override;

  std::deque<Promise<void>> gates_;
  size_t holding_ = 0;
  bool open_ = false;
};

class ReentrantProber : public Prober {
 public:
  static constexpr bool kReentrant = true;
};

}  // namespace errand::test
