#pragma once

#include <errand/rpc/request.h>
#include <errand/transport/base/security.h>

#include <capnp/capability.h>

#include <optional>
#include <string>

namespace errand {

/// An open connection. Later releases add fields.
struct ConnectionInfo {
  /// The address that was dialled, or that the peer came from.
  std::string peer;
  /// "shm", "tcp" and so on, "local" within a node, or "thread" within a group.
  std::string transport;
  /// Why no better transport is in use, and any fallback within this one. Often empty.
  std::string reason;
  PeerIdentity identity{};
  /// Over RDMA, the two ports and what was settled for them. Otherwise empty.
  std::string path{};
};

/// What a monitor reports. Later releases add fields.
struct ActorEnd {
  enum class Kind : uint8_t {
    Stopped,   ///< It was stopped, or was not there.
    Crashed,   ///< It failed, and will not be restarted.
    NodeLost,  ///< Its node cannot be reached. It may still be running.
  };
  Kind kind;
  std::string reason;
};

template <class Interface>
class Ref;

namespace detail {
class Reference;
struct RefAccess;

/// Generated for each interface: derives from AnyRef and adds a `fooRequest()` for each method.
template <uint64_t kInterfaceId, class Interface>
class Stubs;
}  // namespace detail

/// A reference to an actor of any interface. It is a value, for use on its node's thread.
class AnyRef {
 public:
  AnyRef() = default;

  /// False if it refers to nothing.
  explicit operator bool() const { return static_cast<bool>(reference_); }

  /// Unchecked: a method that the actor lacks fails as Unimplemented.
  template <class Interface>
  Ref<Interface> as() const {
    Ref<Interface> ref;
    static_cast<AnyRef&>(ref) = *this;
    return ref;
  }

  /// The connection that its calls take, while one is open. So this also says whether it is connected.
  std::optional<ConnectionInfo> connection() const;

  /// Text that `Node::connect` takes, in this release and all later ones. Whoever has it can call the actor,
  /// but it does not keep an owned one alive. Throws for a reference that is promised, balanced or broken.
  std::string toString() const;

  /// Ends when the actor does, or when its node is lost. A restart is no end. It has no deadline, and does
  /// not keep an owned actor alive.
  Pending<ActorEnd> monitor() const;

  /// Ends when every streaming call made through this reference and its copies has been handled, or with the
  /// first error. After an error, every call through them fails; other references to the actor are unharmed.
  Pending<void> flush() const;

 private:
  friend struct detail::RefAccess;
  detail::Rc<detail::Counted> reference_;
};

struct detail::RefAccess {
  static AnyRef make(Rc<Reference> reference);
  /// Throws if it refers to nothing.
  static Reference& reference(const AnyRef& ref);
  static kj::Own<capnp::ClientHook> toHook(const AnyRef& ref);
  static AnyRef fromClient(capnp::Capability::Client client);
};

template <>
struct detail::ResultOf<ActorEnd> {
  static Result<ActorEnd> take(Rc<Operation> call);
};

/// A reference to an actor that implements `Interface`: an AnyRef with a `fooRequest()` for each method
/// `foo`.
template <class Interface>
class Ref : public detail::Stubs<Interface::_capnpPrivate::typeId, Interface> {
 public:
  Ref() = default;

  /// From a reference to an interface that extends this one.
  template <class Derived>
  requires std::is_base_of_v<typename Interface::Client, typename Derived::Client> Ref(
      const Ref<Derived>& other) {
    static_cast<AnyRef&>(*this) = other;
  }

  /// From an interface-typed field: `Ref<Listener> listener = call.params().getListener()`. A null field
  /// gives an empty reference.
  template <class Client>
  requires std::is_base_of_v<typename Interface::Client, Client> Ref(Client field) {
    static_cast<AnyRef&>(*this) = detail::RefAccess::fromClient(kj::mv(field));
  }

  /// To an interface-typed field: `request.setListener(listener)`.
  template <class Client>
  requires std::is_base_of_v<Client, typename Interface::Client> &&
      std::is_base_of_v<capnp::Capability::Client, Client>
  operator Client() const { return Client(detail::RefAccess::toHook(*this)); }
};

namespace detail {

/// What a generated `fooRequest()` returns.
template <class Params, class Results>
[[gnu::always_inline]] inline Request<Params, Results> makeRequest(const AnyRef& ref,
                                                                   const MethodInfo& method) {
  return Request<Params, Results>(Draft(ref, method));
}

}  // namespace detail
}  // namespace errand
