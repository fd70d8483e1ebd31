#pragma once

#include <errand/rpc/request.h>

#include <optional>
#include <string>

namespace errand {

struct ConnectionInfo {
  /// The address that was dialled, or that the peer came from.
  std::string peer;
  /// "shm", "tcp" and so on, or "local" within a node.
  std::string transport;
  /// Why no better transport is in use, and any fallback within this one. Often empty.
  std::string reason;
  PeerIdentity identity{};
};

template <class Interface>
class Ref;

namespace detail {
class Channel;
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
  explicit operator bool() const { return static_cast<bool>(channel_); }

  /// Unchecked: a method that the actor lacks fails as Unimplemented.
  template <class Interface>
  Ref<Interface> as() const {
    Ref<Interface> ref;
    static_cast<AnyRef&>(ref) = *this;
    return ref;
  }

  /// The connection that its calls take, while one is open.
  std::optional<ConnectionInfo> connection() const;

 private:
  friend struct detail::RefAccess;
  detail::Rc<detail::Counted> channel_;
};

/// A reference to an actor that implements `Interface`, with a `fooRequest()` for each method `foo`.
template <class Interface>
class Ref : public detail::Stubs<Interface::_capnpPrivate::typeId, Interface> {
 public:
  Ref() = default;

  template <class Derived>
  requires std::is_base_of_v<typename Interface::Client, typename Derived::Client> Ref(
      const Ref<Derived>& other) {
    static_cast<AnyRef&>(*this) = other;
  }
};

namespace detail {

struct RefAccess {
  static AnyRef make(Channel& channel);
  /// Throws if it refers to nothing.
  static Channel& channel(const AnyRef& ref);
};

/// What a generated `fooRequest()` returns.
template <class Params, class Results>
Request<Params, Results> makeRequest(const AnyRef& ref, const MethodInfo& method) {
  return Request<Params, Results>(Draft(ref, method));
}

}  // namespace detail
}  // namespace errand
