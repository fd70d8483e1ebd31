#pragma once

#include <errand/protocols/async/actor_scope.h>
#include <errand/rpc/actor.h>
#include <errand/rpc/runtime/call_runtime.h>
#include <errand/rpc/runtime/window.h>
#include <errand/rpc/server/load_shedder.h>
#include <errand/rpc/server/mailbox.h>
#include <errand/rpc/server/method_table.h>

#include <memory>

namespace errand::detail {

class ActorAlarm;
class Directory;

/// An actor's identity and mailbox, which outlast restarts of its object. Running its entries is in
/// actor_cell.cpp, and starting, stopping and restarting in actor_life.cpp.
class ActorCell final : Job, public Counted {
 public:
  ActorCell(Directory& directory, ActorSpec spec, uint32_t id, uint64_t token);

  CallRuntime& node() const { return *node_; }
  Directory& directory() const { return directory_; }
  uint32_t id() const { return id_; }
  uint64_t token() const { return token_; }
  bool owned() const { return owned_; }
  /// The silence after which a node that holds this actor loses it, or kForever.
  Duration lease() const;
  bool stopped() const { return stopped_; }
  /// From a crash until there is a new object.
  bool restarting() const { return phase_ > Phase::Running && !stopped_; }
  ActorScope& scope() { return scope_; }

  /// As its own class. Null while it waits for a restart, and once it is gone.
  void* object() const { return instance_.object; }
  /// Null if it has no such method, or no object. It lasts as long as the object.
  const MethodTable::Method* findMethod(uint64_t interfaceId, uint16_t index) {
    const MethodTable::Method* method = methods_.find(interfaceId, index);
    return isLikely(method != nullptr) ? method : askForMethod(interfaceId, index);
  }
  /// Empty while it has no object.
  ActorSchema schema() const { return instance_.actor ? instance_.actor->errand_schema() : ActorSchema(); }

  /// Why a call that would join `queue` cannot be admitted, if it cannot.
  Status checkAdmission(const MailboxEntry& call, const EntryQueue& queue);
  void admit(MailboxEntry& entry, EntryQueue& queue);
  /// For its timers.
  void admit(MailboxEntry& entry) { admit(entry, ownQueue_); }
  /// Its first entry has become ready, or its gate has opened.
  void resume(EntryQueue& queue);
  /// An entry has ended, whether or not it started.
  void onEntryEnded(MailboxEntry& entry);
  /// It is interrupted when the actor ends: as Stale if that was stopped, and as Failed if it crashed. It
  /// takes no place in the mailbox, and leaves by unlinking itself.
  [[gnu::noinline]] void addMonitor(MailboxEntry& monitor);

  const MailboxEntry* holder() const { return holder_; }
  const Mailbox& waitingEntries() const { return mailbox_; }
  const List<MailboxEntry, ActorCell>& runningEntries() const { return running_; }
  const Window& load() const { return load_; }

  /// Parameters that are fetched count against the mailbox from when they have memory. One always fits.
  bool hasRoomToFetch(uint64_t sizeBytes) const;
  void countFetched(int64_t changeBytes) {
    fetchedBytes_ += changeBytes;
    load_.resize(changeBytes);
  }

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
  [[gnu::noinline]] const MethodTable::Method* askForMethod(uint64_t interfaceId, uint16_t index);
  void startEntry(MailboxEntry& entry);
  [[gnu::noinline]] Status checkForDeadlock(Bytes chain) const;
  [[gnu::noinline]] Status checkInTime(const MailboxEntry& call, const EntryQueue& queue);
  /// False if it has ended the entry, which was too late.
  [[gnu::noinline]] bool checkTurn(MailboxEntry& entry);
  [[gnu::noinline]] void withdraw(MailboxEntry& entry);
  [[gnu::noinline]] void tellShedderOfIdleness();

  [[gnu::noinline]] void advanceLife();
  void runHook(std::string_view name, Task<> (Actor::*hook)());
  [[gnu::noinline]] void end(const Error& why);
  /// Cancels all that its object has running.
  void interrupt(const Error& why);
  void depart();
  void rest();
  void revive();

  const Rc<CallRuntime> node_;
  Directory& directory_;
  ActorInstance instance_;
  MethodTable methods_;
  Mailbox mailbox_;
  EntryQueue ownQueue_;
  List<MailboxEntry, ActorCell> running_;
  MailboxEntry* holder_ = nullptr;  // The serial entry that is running.
  Window load_ = mailboxWindow(node_->loop().options());
  uint64_t fetchedBytes_ = 0;
  std::unique_ptr<LoadShedder> shedder_;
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

/// Keeps an actor of this node alive. Null if it is not owned.
Rc<Counted> holdLocally(ActorCell& cell);

/// Why a call ends whose deadline has passed.
Error deadlinePassedAtActor();

}  // namespace errand::detail
