#pragma once

#include <errand/rpc/method.h>
#include <errand/rpc/reply.h>

#include <functional>

namespace capnp {
struct StreamResult;
}  // namespace capnp

namespace errand {

class AnyRef;
struct TraceContext;

namespace detail {

class OutgoingCall;

template <class T>
concept OwnsBytes = std::is_convertible_v<T, Bytes> && !std::ranges::borrowed_range<T> &&
                    !std::is_convertible_v<T, SharedBuffer>;

enum class CallKind : uint8_t { TwoWay = 0, OneWay = 1, Streaming = 2, Monitor = 4 };

/// A call that has not been sent, whatever its types.
class Draft {
 public:
  /// Finds a bulk field in the results.
  using Selector = std::function<BulkName(capnp::AnyPointer::Reader)>;

  Draft(const AnyRef& ref, const MethodInfo& method);
  Draft(Draft&&) noexcept = default;
  Draft& operator=(Draft&&) noexcept = default;

  capnp::_::StructBuilder params(capnp::_::StructSize size);
  /// For a caller with no generated code.
  capnp::AnyPointer::Builder params();
  void setTimeout(Duration timeout);
  void setDeadline(TimePoint deadline);
  void setIndependent();
  Metadata& metadata();
  void setTrace(const TraceContext& parent);
  void setBalanceKey(std::string_view key);
  const BulkName& attach(SharedBuffer data, bool owned);
  const BulkName& attach(BulkSource data);
  void receiveInto(Selector selector, BulkDestination destination);
  Rc<Operation> send(CallKind kind);
  Pending<void> stream();

 private:
  OutgoingCall& call() const;
  Rc<Operation> call_;
};

}  // namespace detail

/// The parameters of a call, and how to make it. Send it once; after that, builders from it must not be used.
template <class Params, class Results>
class Request : public Params::Builder {
  static constexpr bool kStreaming = std::is_same_v<Results, capnp::StreamResult>;

 public:
  explicit Request(detail::Draft draft)
      : Params::Builder(draft.params(capnp::_::structSize<Params>())), draft_(std::move(draft)) {}
  Request(Request&&) noexcept = default;
  Request& operator=(Request&&) noexcept = default;

  /// The timeout counts from `send`. An earlier deadline of the handler that makes the call still applies.
  Request& timeout(SaturatingDuration timeout) {
    draft_.setTimeout(timeout);
    return *this;
  }
  template <class Unit = Duration>
  Request& deadline(std::chrono::time_point<TimePoint::clock, Unit> deadline) {
    draft_.setDeadline(TimePoint(SaturatingDuration(deadline.time_since_epoch())));
    return *this;
  }
  /// The call takes neither deadline nor cancellation from the handler that makes it, as clean-up must not.
  Request& independent() {
    draft_.setIndependent();
    return *this;
  }

  /// Replaces any value that the key had.
  Request& metadata(std::string_view key, std::string_view value) {
    draft_.metadata().set(key, value);
    return *this;
  }
  /// Makes the call part of a trace, in place of any that it would inherit. Does nothing if that is not
  /// valid.
  Request& trace(const TraceContext& parent) {
    draft_.setTrace(parent);
    return *this;
  }
  /// Chooses the node, for a reference that is balanced by consistent hash.
  Request& balanceKey(std::string_view key) {
    draft_.setBalanceKey(key);
    return *this;
  }

  /// The value for an `Errand.Bulk` field: `request.setWeights(request.attach(bytes))`. The memory is lent,
  /// and must not change until the call's result is taken or dropped.
  template <class B = Bulk>
  typename B::Reader attach(Bytes data) {
    return detail::bulkField<B>(draft_.attach(SharedBuffer(data, nullptr), false));
  }
  /// A temporary that owns its bytes would be gone before they are read.
  template <class B = Bulk, detail::OwnsBytes Temporary>
  void attach(Temporary&& data) = delete;
  /// The call shares ownership, so it can end at any moment.
  template <class B = Bulk>
  typename B::Reader attach(SharedBuffer data) {
    return detail::bulkField<B>(draft_.attach(std::move(data), true));
  }
  /// A list of pieces, memory of another kind, a range of a file, or a field that is passed on. If it is
  /// malformed, the call fails as not delivered.
  template <class B = Bulk>
  typename B::Reader attach(BulkSource data) {
    return detail::bulkField<B>(draft_.attach(std::move(data)));
  }

  /// Has a bulk field of the results land in `destination` before the call ends:
  /// `request.receiveInto(&Store::GetResults::Reader::getValue, bytes)`. `field` is any function from the
  /// results to the field. The memory is lent as for `attach`. If it is too small, the call fails as
  /// TooLarge. `reply.bulk(field).size()` says how much of it was filled.
  template <class Field>
  Request& receiveInto(Field field, MutableBytes destination) {
    return receiveInto(std::move(field), BulkDestination(destination));
  }
  template <class Field>
  Request& receiveInto(Field field, BulkDestination destination) {
    draft_.receiveInto(
        [field](capnp::AnyPointer::Reader root) {
          return detail::BulkName::of(std::invoke(field, root.getAs<Results>()));
        },
        std::move(destination));
    return *this;
  }

  /// Dropping the result cancels the call.
  PendingCall<Results> send() requires(!kStreaming) {
    return PendingCall<Results>(spent().send(detail::CallKind::TwoWay));
  }

  /// For a `-> stream` method. The result comes when the stream has room for more, or with the stream's first
  /// error, and dropping it leaves the call alone. Lent host memory is copied. See `AnyRef::flush`.
  Pending<void> send() requires kStreaming { return spent().stream(); }

  /// Sends a call whose results nobody wants. It runs even if the caller goes away, and has a deadline at the
  /// actor only if one was set here or in the schema. Lent host memory is copied.
  DeliveryEvent sendOneWay() requires(!kStreaming) {
    return DeliveryEvent(*spent().send(detail::CallKind::OneWay));
  }

 private:
  detail::Draft& spent() {
    static_cast<typename Params::Builder&>(*this) = typename Params::Builder(nullptr);
    return draft_;
  }

  detail::Draft draft_;
};

}  // namespace errand
