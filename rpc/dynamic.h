// Makes and serves calls from a schema that is loaded at run time. Link Errand::dynamic.
#pragma once

#include <errand/rpc/dynamic_schema.h>
#include <errand/rpc/errand.h>
#include <errand/transport/base/printable.h>

#include <capnp/dynamic.h>

#include <coroutine>
#include <optional>
#include <string>
#include <vector>

namespace errand {

class DynamicRef;

/// Stands for a generated interface where there is none: `node.connect<AnyInterface>("node1:7000/store")`.
struct AnyInterface {
  using Client = capnp::Capability::Client;
  struct _capnpPrivate {
    static constexpr uint64_t typeId = 0;
  };
};

template <class Self>
class detail::Stubs<0, Self> : public AnyRef {
  // AnyInterface has no methods.
};

/// Cap'n Proto's reader, which also takes a path such as "parts.0.name". A bad path throws InvalidArgument.
class DynamicReader : public capnp::DynamicStruct::Reader {
 public:
  DynamicReader(DynamicSchema schema, const capnp::DynamicStruct::Reader& reader)
      : capnp::DynamicStruct::Reader(reader), schema_(std::move(schema)) {}

  using capnp::DynamicStruct::Reader::get;
  capnp::DynamicValue::Reader get(kj::StringPtr path) const;
  /// From an interface-typed field. A null field gives an empty reference.
  DynamicRef getRef(kj::StringPtr path) const;

 private:
  DynamicSchema schema_;
};

/// Cap'n Proto's builder, which also takes a path. A bad path, or a value that the field cannot hold, throws
/// InvalidArgument.
class DynamicBuilder : public capnp::DynamicStruct::Builder {
 public:
  DynamicBuilder(DynamicSchema schema, const capnp::DynamicStruct::Builder& builder)
      : capnp::DynamicStruct::Builder(builder), schema_(std::move(schema)) {}

  using capnp::DynamicStruct::Builder::init;
  using capnp::DynamicStruct::Builder::set;
  /// Makes the structs on the way, and chooses them if they are in unions. An enum also takes a name.
  void set(kj::StringPtr path, const capnp::DynamicValue::Reader& value);
  /// To an interface-typed field. As with `AnyRef::as`, the actor's interface is not checked.
  void setRef(kj::StringPtr path, const AnyRef& ref);
  /// Makes a list, Text or Data of this size.
  capnp::DynamicValue::Builder init(kj::StringPtr path, unsigned size);

 private:
  DynamicSchema schema_;
};

/// As `Reply`.
class DynamicReply : public DynamicReader {
 public:
  /// For what `whenAll` gives.
  DynamicReply(const DynamicMethod& method, Reply<capnp::AnyStruct> reply);

  const Metadata& metadata() const { return reply_.metadata(); }
  /// The data of an `Errand.Bulk` field of these results: `reply.bulk(reply.get("value"))`.
  IncomingBulk bulk(const capnp::DynamicValue::Reader& field) const;

 private:
  Reply<capnp::AnyStruct> reply_;
};

/// As `PendingCall`. Its three ways to take the result give a DynamicReply.
class [[nodiscard]] DynamicPendingCall : public PendingCall<capnp::AnyStruct> {
  class Awaiter;

 public:
  DynamicPendingCall(DynamicMethod method, PendingCall<capnp::AnyStruct> call)
      : PendingCall(std::move(call)), method_(std::move(method)) {}

  Result<DynamicReply> wait() { return withTypes(method_, PendingCall::wait()); }
  template <class Callback>
  void then(Callback callback) {
    PendingCall::then([method = method_, callback = std::move(callback)](Untyped reply) mutable {
      callback(withTypes(method, std::move(reply)));
    });
  }
  Awaiter operator co_await();

  /// The reference at this path in the results, which can be called before they arrive. The path may not go
  /// through a list or a union.
  DynamicRef pipeline(std::string_view path) const;

 private:
  using Untyped = Result<Reply<capnp::AnyStruct>>;
  static Result<DynamicReply> withTypes(const DynamicMethod& method, Untyped reply);

  class Awaiter {
   public:
    explicit Awaiter(DynamicPendingCall& call)
        : method_(call.method_), untyped_(call.PendingCall::operator co_await()) {}

    bool await_ready() const { return untyped_.await_ready(); }
    template <class Promise>
    auto await_suspend(std::coroutine_handle<Promise> coroutine) {
      return untyped_.await_suspend(coroutine);
    }
    Result<DynamicReply> await_resume() { return withTypes(method_, untyped_.await_resume()); }

   private:
    DynamicMethod method_;
    decltype(std::declval<PendingCall<capnp::AnyStruct>&>().operator co_await()) untyped_;
  };

  DynamicMethod method_;
};

/// As `Request`, whose comments apply.
class DynamicRequest : public DynamicBuilder {
 public:
  DynamicRequest(const AnyRef& ref, const DynamicMethod& method);

  DynamicRequest& timeout(SaturatingDuration timeout);
  DynamicRequest& deadline(TimePoint deadline);
  DynamicRequest& independent();
  DynamicRequest& metadata(std::string_view key, std::string_view value);
  DynamicRequest& trace(const TraceContext& parent);
  DynamicRequest& balanceKey(std::string_view key);

  /// The value for an `Errand.Bulk` field: `request.set("weights", request.attach(bytes))`.
  capnp::DynamicStruct::Reader attach(Bytes data);
  capnp::DynamicStruct::Reader attach(SharedBuffer data);
  capnp::DynamicStruct::Reader attach(BulkSource data);
  template <detail::OwnsBytes Temporary>
  void attach(Temporary&& data) = delete;
  /// Has the bulk field at this path in the results land in `destination`, if the results have it.
  DynamicRequest& receiveInto(std::string_view path, MutableBytes destination) {
    return receiveInto(path, BulkDestination(destination));
  }
  DynamicRequest& receiveInto(std::string_view path, BulkDestination destination);

  /// For a `-> stream` method, this is one call outside any stream.
  DynamicPendingCall send();
  /// Only for a `-> stream` method, as its `Request::send`.
  Pending<void> stream();
  /// Not for a `-> stream` method.
  DeliveryEvent sendOneWay();

 private:
  DynamicRequest(detail::Draft draft, const DynamicMethod& method);
  detail::Draft& spent();

  detail::Draft draft_;
  DynamicMethod method_;
};

/// A reference with the interface to call it by.
class DynamicRef : public AnyRef {
 public:
  /// As with `AnyRef::as`, the actor's interface is not checked.
  DynamicRef(AnyRef ref, DynamicInterface interface)
      : AnyRef(std::move(ref)), interface_(std::move(interface)) {}

  const DynamicInterface& interface() const { return interface_; }
  /// Throws as `DynamicInterface::method` does.
  DynamicRequest request(std::string_view method) const { return {*this, interface_.method(method)}; }

 private:
  DynamicInterface interface_;
};

/// Asks the actor's node for its interface, which needs the `reflection` option there. It fails as NotFound
/// if there is no such actor, and as Protocol if the schema is malformed. The reference must be one that can
/// be printed.
Pending<DynamicRef> reflect(Node& node, const AnyRef& actor);
/// The same for text that `Node::connect` takes.
Pending<DynamicRef> reflect(Node& node, std::string_view reference);

struct PublishedActor {
  std::string name;
  /// 0 while the actor awaits a restart.
  uint64_t interfaceId = 0;
};
/// The actors that the node at `address` has published, by name. It too needs `reflection`.
Pending<std::vector<PublishedActor>> listActors(Node& node, std::string_view address);

/// As `Call`.
class DynamicCall : public AnyCall {
 public:
  DynamicCall(detail::IncomingCall& call, DynamicMethod method)
      : AnyCall(call), incoming_(&call), method_(std::move(method)) {}

  const DynamicMethod& method() const { return method_; }
  DynamicReader params() const;
  /// Throws once the handler has ended, and builders from it must not be used then.
  DynamicBuilder results() const;

  /// The data of an `Errand.Bulk` field of the parameters: `call.bulk(call.params().get("value"))`.
  IncomingBulk bulk(const capnp::DynamicValue::Reader& field) const;
  /// The value for an `Errand.Bulk` field of the results.
  capnp::DynamicStruct::Reader attach(SharedBuffer data) const;
  capnp::DynamicStruct::Reader attach(BulkSource data) const;

  /// For a handler that has another runtime do its work. Calls `code()` at once, and what that starts belongs
  /// to the handler: it shares the deadline, cancellation and trace, and counts in finding deadlocks. Once
  /// the handler has ended, it belongs to the node. `code` must not run the loop.
  template <class Code>
  decltype(auto) asHandler(Code code) const {
    const detail::Running handler = running();
    const detail::RunningScope scope(handler.scheduler, handler.context);
    return code();
  }

 private:
  detail::Running running() const;

  detail::IncomingCall* incoming_;
  DynamicMethod method_;
};

/// An actor whose one handler serves every method of an interface, the inherited ones too. Spawn and publish
/// it like any other. The Errand annotations apply, and reflection describes it.
class DynamicActor : public virtual Actor {
 public:
  using Implements = AnyInterface;

  explicit DynamicActor(DynamicInterface interface);
  const DynamicInterface& interface() const { return interface_; }
  /// A handle such as `spawn` gave, and so a hold if the actor is owned. Empty once it has been stopped.
  std::optional<AnyLocal> local() const;

 protected:
  virtual Task<> handle(DynamicCall call) = 0;

 private:
  struct Handler {
    DynamicActor* actor;
    const detail::LoadedMethod* method;
  };
  detail::BoundMethod errand_findMethod(uint64_t interfaceId, uint16_t index) final;
  detail::ActorSchema errand_schema() const final;

  DynamicInterface interface_;
  /// One for each of the interface's methods.
  std::vector<Handler> handlers_;
};

}  // namespace errand
