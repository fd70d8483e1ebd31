#pragma once

#include <errand/rpc/call.h>
#include <errand/rpc/ref.h>

namespace errand {

class Node;

namespace detail {

class ActorCell;

/// A method of one actor. `info` is null if the actor has no such method.
struct BoundMethod {
  const MethodInfo* info = nullptr;
  void* self = nullptr;
  Task<> (*invoke)(void* self, IncomingCall& call) = nullptr;
};

/// What a generated handler does unless it is overridden.
Task<> unimplemented(const AnyCall& call);

}  // namespace detail

/// The virtual base of every generated `FooActor`. An actor handles one call at a time, across `co_await`
/// too, unless the method is annotated `$Errand.reentrant` or the class has `static constexpr bool kReentrant
/// = true`.
class Actor : detail::Immovable {
 public:
  virtual ~Actor() = default;

 protected:
  Actor() = default;

  /// Not in the constructor, when the actor has no node yet.
  Node& node() const;

 private:
  friend class detail::ActorCell;
  virtual detail::BoundMethod errand_findMethod(uint64_t interfaceId, uint16_t index) = 0;

  detail::ActorCell* errand_cell = nullptr;
};

/// An actor of this node, of any class. The actor lives until it is stopped, whether or not this is kept.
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

 private:
  friend class Node;
  detail::ActorCell& cell() const;
  detail::Rc<detail::Counted> cell_;
};

template <class T>
class Local : public AnyLocal {
 public:
  Local() = default;
  Local(detail::ActorCell& cell, T& actor) : AnyLocal(cell), actor_(&actor) {}

  /// For calls from this node, which go through the mailbox like any other.
  template <class Interface = typename T::Implements>
  Ref<Interface> ref() const {
    return anyRef().template as<Interface>();
  }

  /// The object itself, past its mailbox. Throws once it has been stopped.
  T* operator->() const {
    if (stopped()) detail::raiseMisuse("the actor has been stopped");
    return actor_;
  }

 private:
  T* actor_ = nullptr;
};

}  // namespace errand
