#pragma once

#include <errand/rpc/method.h>
#include <errand/rpc/reply.h>

#include <functional>

namespace errand {

class AnyRef;

namespace detail {

class OutgoingCall;

/// A call that has not been sent, whatever its types.
class Draft {
 public:
  /// Finds a bulk field's slot in the results.
  using Selector = std::function<uint32_t(capnp::AnyPointer::Reader)>;

  Draft(const AnyRef& ref, const MethodInfo& method);
  Draft(Draft&&) noexcept = default;
  Draft& operator=(Draft&&) noexcept = default;

  capnp::AnyPointer::Builder params();
  void setTimeout(Duration timeout);
  void setDeadline(TimePoint deadline);
  void setIndependent();
  const uint64_t& attach(SharedBuffer data, bool owned);
  void receiveInto(Selector selector, MutableBytes destination);
  Rc<Operation> send(bool oneWay);

 private:
  OutgoingCall& call() const;
  Rc<Operation> call_;
};

}  // namespace detail

/// The parameters of a call, and how to make it. Send it once; after that, builders from it must not be used.
template <class Params, class Results>
class Request : public Params::Builder {
 public:
  explicit Request(detail::Draft draft)
      : Params::Builder(draft.params().template initAs<Params>()), draft_(std::move(draft)) {}
  Request(Request&&) noexcept = default;
  Request& operator=(Request&&) noexcept = default;

  /// Counts from `send`. An earlier deadline of the handler that makes the call still applies.
  Request& timeout(Duration timeout) {
    draft_.setTimeout(timeout);
    return *this;
  }
  Request& deadline(TimePoint deadline) {
    draft_.setDeadline(deadline);
    return *this;
  }
  /// The call takes neither deadline nor cancellation from the handler that makes it, as clean-up must not.
  Request& independent() {
    draft_.setIndependent();
    return *this;
  }

  /// The value for an `Errand.Bulk` field: `request.setWeights(request.attach(bytes))`. The memory is lent,
  /// and must not change until the call's result is taken or dropped.
  template <class B = Bulk>
  typename B::Reader attach(Bytes data) {
    return detail::bulkField<B>(draft_.attach(SharedBuffer(data, nullptr), false));
  }
  /// The call shares ownership, so it can end at any moment.
  template <class B = Bulk>
  typename B::Reader attach(SharedBuffer data) {
    return detail::bulkField<B>(draft_.attach(std::move(data), true));
  }

  /// Has a bulk field of the results land in `destination` before the call ends:
  /// `request.receiveInto(&Store::GetResults::Reader::getValue, bytes)`. `field` is any function from the
  /// results to the field. The memory is lent as for `attach`. If it is too small, the call fails as
  /// TooLarge.
  template <class Field>
  Request& receiveInto(Field field, MutableBytes destination) {
    draft_.receiveInto(
        [field](capnp::AnyPointer::Reader root) {
          return std::invoke(field, root.getAs<Results>()).getSlot();
        },
        destination);
    return *this;
  }

  PendingCall<Results> send() { return PendingCall<Results>(*sendAs(false)); }

  /// Sends a call whose results nobody wants. It runs even if the caller goes away, and has a deadline at the
  /// actor only if one was set here. Lent bulk memory is copied.
  DeliveryEvent sendOneWay() { return DeliveryEvent(detail::deliveryOf(*sendAs(true))); }

 private:
  detail::Rc<detail::Operation> sendAs(bool oneWay) {
    static_cast<typename Params::Builder&>(*this) = typename Params::Builder(nullptr);
    return draft_.send(oneWay);
  }

  detail::Draft draft_;
};

}  // namespace errand
