#pragma once

#include <errand/protocols/async/actor_scope.h>
#include <errand/rpc/actor.h>
#include <errand/rpc/core/window.h>
#include <errand/rpc/server/mailbox.h>

namespace errand::detail {

class NodeCore;
class ActorAlarm;

/// An actor's identity and mailbox, which outlast restarts of its object. Running its letters is in
/// actor_cell.cpp, and starting, stopping and restarting in actor_life.cpp.
class ActorCell final : Job, public Counted {
 public:
  ActorCell(NodeCore& node, ActorSpec spec, uint32_t id, uint64_t token);

  NodeCore& node() const { return *node_; }
  uint32_t id() const { return id_; }
  uint64_t token() const { return token_; }
  bool owned() const { return owned_; }
  bool stopped() const { return stopped_; }
  /// From a crash until there is a new object.
  bool restarting() const { return phase_ > Phase::Running && !stopped_; }
  ActorScope& scope() { return scope_; }
  /// As its own class. Null while it waits for a restart, and once it is gone.
  void* object() const { return instance_.object; }

  /// Only while it has an object.
  BoundMethod findMethod(uint64_t interfaceId, uint16_t index) {
    return instance_.actor->errand_findMethod(interfaceId, index);
  }
  /// Empty while it has no object.
  ActorSchema schema() const { return instance_.actor ? instance_.actor->errand_schema() : ActorSchema(); }
  /// Why a call of this size, that came by way of `chain`, cannot be admitted, if it cannot.
  Status checkAdmission(uint64_t sizeBytes, Bytes chain) const;
  void admit(Letter& letter);
  /// The letter is interrupted when the actor ends: as Stale if it was stopped, and as Failed if it crashed.
  [[gnu::noinline]] void addMonitor(Letter& letter);
  void onLetterReady(const Letter& letter);
  /// A letter has ended, whether or not it started.
  void onLetterEnded(Letter& letter);
  bool isHeldBy(const Letter& letter) const { return holder_ == &letter; }
  const Mailbox& waitingLetters() const { return mailbox_; }
  const List<Letter, ActorCell>& runningLetters() const { return running_; }
  const Window& load() const { return load_; }
  /// What has been fetched, or is being, for one-way calls that have not ended.
  uint64_t& oneWayBulkBytes() { return oneWayBulkBytes_; }

  /// An owned actor stops once nothing holds it and it is idle.
  void countHolds(int change);
  void stop() { end(Error(ErrorCode::Stale, "the actor was stopped")); }
  /// Restarts it if its policy allows, and otherwise ends it.
  void crash(const Error& why);
  bool supervised() const;
  /// Its alarms stop with its object.
  void addAlarm(ActorAlarm& alarm);

 private:
  enum class Phase : uint8_t { New, Starting, Running, Ending, Stopping, Resting, Gone };
  struct Extras;

  ~ActorCell() override;
  Extras& extras();
  void run() override;
  void wake();
  void startLetter(Letter& letter);
  [[gnu::noinline]] void advanceLife();
  void runHook(std::string_view name, Task<> (Actor::*hook)());
  [[gnu::noinline]] void end(const Error& why);
  /// Cancels all that its object has running.
  void interrupt(const Error& why);
  void depart();
  void rest();
  void revive();

  const Rc<NodeCore> node_;
  ActorInstance instance_;
  Mailbox mailbox_;
  List<Letter, ActorCell> running_;
  Letter* holder_ = nullptr;  // The serial letter that is running.
  Window load_;
  uint64_t oneWayBulkBytes_ = 0;
  ActorScope scope_;
  const uint64_t token_;
  const uint32_t id_;
  uint32_t holds_ = 0;
  Phase phase_ = Phase::New;
  const bool reentrant_;
  const bool owned_;
  bool stopped_ = false;
  bool started_ = false;  // Its object's onStart has succeeded.
  std::unique_ptr<Extras> extras_;
};

}  // namespace errand::detail
