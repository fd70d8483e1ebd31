#pragma once

#include <errand/rpc/node_group.h>

namespace errand {

namespace detail {

/// A copy of a call's results that has nothing to do with any node.
class DetachedResults : Immovable {
 public:
  struct Field {
    uint64_t sizeBytes = 0;
    SharedBuffer data;
  };

  /// Of a call that has succeeded. Fetches its bulk fields.
  static Task<std::shared_ptr<DetachedResults>> of(Rc<Operation> call);

  virtual ~DetachedResults() = default;
  virtual capnp::AnyPointer::Reader root() = 0;
  /// Throws if the field is not of this message.
  virtual Field bulk(BulkName name) const = 0;
};

}  // namespace detail

/// The results of a blocking call. It may pass between threads and outlive the client. Readers that it gives
/// out are valid while it, or a copy of it, exists.
template <class Results>
class DetachedReply : public Results::Reader {
 public:
  explicit DetachedReply(std::shared_ptr<detail::DetachedResults> results)
      : Results::Reader(results->root().template getAs<Results>()), results_(std::move(results)) {}

  /// The data of an `Errand.Bulk` field, which has arrived. Empty if `receiveInto` gave it another place.
  template <class B = Bulk>
  SharedBuffer bulk(typename B::Reader field) const {
    return results_->bulk(detail::BulkName::of(field)).data;
  }
  /// Its size, wherever it went.
  template <class B = Bulk>
  uint64_t bulkSize(typename B::Reader field) const {
    return results_->bulk(detail::BulkName::of(field)).sizeBytes;
  }

 private:
  std::shared_ptr<detail::DetachedResults> results_;
};

namespace detail {

// These turn whatever a blocking call's function returns into a task whose value may leave the node.
template <class T>
Task<T> detach(Task<T> task) {
  static_assert(!std::is_base_of_v<AnyRef, T>,
                "a reference belongs to its node's thread; return its toString()");
  return task;
}
template <class Results>
void detach(Task<Reply<Results>>) = delete;  // A Reply belongs to its node's thread.

template <class T>
Task<T> detach(Pending<T> pending) {
  Result<T> result = co_await pending;
  co_return std::move(result).value();
}

template <class Results>
Task<DetachedReply<Results>> detach(PendingCall<Results> pending) {
  const Rc<Operation> call(&PendingAccess::operation(pending));
  const Result<Reply<Results>> reply = co_await pending;
  reply.status().value();
  auto copying = DetachedResults::of(call);
  auto results = co_await std::move(copying);
  co_return DetachedReply<Results>(std::move(results));
}

template <class T>
T valueOf(Task<T>);

/// A BlockingClient, whatever its interface.
class BlockingCore : Immovable {
 public:
  /// Called on the node's thread. The task is started, and the caller waits for its end.
  using Begin = std::function<Task<>(AnyRef)>;

  BlockingCore(std::string_view reference, const Options& options);
  BlockingCore(std::string_view reference, Poster poster);
  ~BlockingCore();

  Status run(const Begin& begin) const;
  /// Throws unless the client has a node of its own.
  NodeGroup& ownNode() const;

 private:
  const std::shared_ptr<const std::string> reference_;
  const std::unique_ptr<NodeGroup> ownNode_;
  const Poster poster_;
};

}  // namespace detail

/// A reference that any number of threads may call at once, over one connection. Destroy it only when no call
/// is under way.
template <class Interface>
class BlockingClient {
 public:
  /// Starts a thread, with a node of its own. `reference` is as for `Node::connect`.
  explicit BlockingClient(std::string_view reference, const Options& options = {})
      : core_(reference, options) {}
  /// Uses a node that another thread runs, and starts none. Calls fail once that node has gone.
  BlockingClient(std::string_view reference, Poster poster) : core_(reference, std::move(poster)) {}

  /// Calls `make(Ref<Interface>)` on the node's thread, and blocks until what that returns has ended. So
  /// `make` may use the caller's variables and lend its memory, but must let no Ref, Reply or Pending out.
  ///
  /// For `request.send()` the result is a `Result<DetachedReply<Results>>`, and for any other `Pending<T>` or
  /// a `Task<T>` it is a `Result<T>`. From a handler, task or callback this fails as Deadlock.
  template <class Make>
  auto call(Make make) const {
    using T = decltype(detail::valueOf(detail::detach(make(Ref<Interface>()))));
    std::optional<Result<T>> result;
    const Status status =
        core_.run([&](const AnyRef& ref) { return perform<T>(make, ref.as<Interface>(), result); });
    return status ? *std::move(result) : Result<T>(status.error());
  }

  /// As `NodeGroup::setCredentials` and `credentials`, for a client with a node of its own. For any other
  /// they throw: its credentials are its node's.
  Status setCredentials(const Credentials& credentials) {
    return core_.ownNode().setCredentials(credentials);
  }
  Credentials credentials() const { return core_.ownNode().credentials(); }

 private:
  template <class T, class Make>
  static Task<> perform(Make& make, Ref<Interface> ref, std::optional<Result<T>>& result) {
    Task<T> task = detail::detach(make(ref));
    if constexpr (std::is_void_v<T>) {
      co_await std::move(task);
      result.emplace();
    } else {
      T value = co_await std::move(task);
      result.emplace(std::move(value));
    }
  }

  detail::BlockingCore core_;
};

}  // namespace errand
