#pragma once

#include <errand/rpc/call.h>
#include <errand/rpc/ref.h>

namespace errand {

class Actor;
class Node;

/// When a supervised actor is made anew after a crash. Later releases add fields.
struct RestartPolicy {
  /// A crash that follows this many restarts `within` that time is its end.
  uint32_t maxRestarts = 5;
  SaturatingDuration within = std::chrono::seconds(60);
  /// The pause before a restart, which doubles with each restart that counts, up to `maxBackoff`.
  SaturatingDuration backoff = std::chrono::milliseconds(10);
  SaturatingDuration maxBackoff = std::chrono::seconds(5);
};

/// For `Node::spawnOwned`. A node that is silent for this long loses its hold on the actor. A node answers
/// the pings that test this only while its loop runs, so a blocking client keeps the actor only by calling.
struct Lease {
  SaturatingDuration silence;
};

namespace detail {

class ActorCell;

struct ActorInstance {
  std::unique_ptr<Actor> actor;
  /// The same object, as its own class.
  void* object = nullptr;
};

struct ActorSpec {
  ActorInstance instance;
  bool reentrant = false;
  bool owned = false;
  /// Only for one that is supervised.
  std::function<ActorInstance()> make = nullptr;
  RestartPolicy policy{};
  /// Only for one that is owned.
  Duration lease = kForever;
};

/// A method of one actor. `info` is null if the actor has no such method.
struct BoundMethod {
  const MethodInfo* info = nullptr;
  void* self = nullptr;
  Task<> (*invoke)(void* self, IncomingCall& call) = nullptr;
};

/// What generated code tells reflection.
struct ActorSchema {
  uint64_t interfaceId = 0;
  /// Null unless the interface is generic.
  const capnp::_::RawBrandedSchema* brand = nullptr;
  /// A packed CodeGeneratorRequest.
  std::string_view packedNodes;
};

/// What a generated handler does unless it is overridden.
Task<> unimplemented(const AnyCall& call);

template <class Work>
std::function<Task<>()> asTask(Work work) {
  if constexpr (std::is_void_v<decltype(work())>) {
    return [work = std::move(work)]() mutable { return work(), Task<>(); };
  } else {
    return work;
  }
}

}  // namespace detail

/// An actor's timer. Dropping this leaves it set.
class Alarm {
 public:
  Alarm() = default;
  /// It does not start again. If it is running, that run goes on.
  void cancel();

 private:
  friend class Actor;
  detail::Rc<detail::Counted> alarm_;
};

/// The virtual base of every generated `FooActor`. An actor handles one call at a time, across `co_await`
/// too, unless the method is annotated `$Errand.reentrant` or the class has `static constexpr bool kReentrant
/// = true`.
class Actor : detail::Immovable {
 public:
  virtual ~Actor() = default;

 protected:
  Actor() = default;

  /// Runs before the first call, which waits for it. If it throws, the actor has crashed.
  virtual Task<> onStart() { return {}; }
  /// Runs after the last handler has ended, if `onStart` succeeded, and also before a restart.
  virtual Task<> onStop() { return {}; }

  // These are not for the constructor, when the actor has no node yet: use `onStart`.
  Node& node() const;
  /// For an owned actor this is a hold like any other, so it should not keep one.
  template <class Interface>
  Ref<Interface> self() const {
    return errand_self().as<Interface>();
  }
  /// As `AnyLocal::stop`.
  void stopSelf();
  /// Cancels the running handlers. A supervised actor is then restarted, with its mailbox; any other is
  /// stopped.
  void crash(const Error& why);

  /// `work` returns a Task<> or nothing, and goes through the mailbox like a call. If it throws, the actor
  /// has crashed. `every` counts each period from the end of the last run. Timers end with the object.
  template <class Work>
  Alarm after(SaturatingDuration delay, Work work) {
    return errand_setAlarm(delay, false, detail::asTask(std::move(work)));
  }
  template <class Work>
  Alarm every(SaturatingDuration period, Work work) {
    return errand_setAlarm(period, true, detail::asTask(std::move(work)));
  }

 private:
  friend class detail::ActorCell;
  virtual detail::BoundMethod errand_findMethod(uint64_t interfaceId, uint16_t index) = 0;
  virtual detail::ActorSchema errand_schema() const = 0;

  detail::ActorCell& errand_checkedCell() const;
  AnyRef errand_self() const;
  Alarm errand_setAlarm(Duration wait, bool repeats, std::function<Task<>()> work);

  detail::ActorCell* errand_cell = nullptr;
};

/// An actor of this node, of any class. The actor lives until it is stopped, whether or not this is
/// kept, unless it is owned: this is then one of its holds.
class AnyLocal {
 public:
  AnyLocal() = default;
  explicit AnyLocal(detail::ActorCell& cell);

  /// Unpublishes it, fails the calls in its mailbox, and cancels its running handlers. It is destroyed, from
  /// the run queue, once they have ended.
  void stop() const;
  bool stopped() const;

 protected:
  AnyRef anyRef() const;
  void* object() const;

 private:
  friend class Node;
  detail::ActorCell& cell() const;
  detail::Rc<detail::Counted> cell_;
  detail::Rc<detail::Counted> hold_;
};

/// An actor of this node whose class is T.
template <class T>
class Local : public AnyLocal {
 public:
  using AnyLocal::AnyLocal;

  /// For calls from this node, which go through the mailbox like any other, and for sending to other nodes.
  template <class Interface = typename T::Implements>
  Ref<Interface> ref() const {
    return anyRef().template as<Interface>();
  }

  /// The object itself, past its mailbox. Throws once it has been stopped, and while it awaits a restart.
  T* operator->() const { return static_cast<T*>(object()); }
};

}  // namespace errand
