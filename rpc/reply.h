#pragma once

#include <errand/rpc/bulk.h>
#include <errand/rpc/metadata.h>

namespace errand {

namespace detail {
// These take the operation of a call.
capnp::_::StructReader resultsOf(Operation& call);
IncomingBulk takeResultBulk(Operation& call, BulkName name);
const Metadata& replyMetadataOf(Operation& call);
Pending<void> deliveryOf(Operation& call);
capnp::AnyPointer::Pipeline pipelineOf(Operation& call);

/// Call while handling what reading the results threw.
[[gnu::cold]] Error malformedReply();
}  // namespace detail

/// The results of a call. Readers that it gives out are valid while it, or a copy of it, exists.
template <class Results>
class Reply : public Results::Reader {
 public:
  explicit Reply(detail::Rc<detail::Operation> call)
      : Results::Reader(detail::resultsOf(*call)), call_(std::move(call)) {}

  const Metadata& metadata() const { return detail::replyMetadataOf(*call_); }

  /// The data of an `Errand.Bulk` field of these results. What is not taken is declined when the reply goes.
  template <class B = Bulk>
  IncomingBulk bulk(typename B::Reader field) const {
    return detail::takeResultBulk(*call_, detail::BulkName::of(field));
  }

 private:
  detail::Rc<detail::Operation> call_;
};

/// Ends when the call is admitted to the actor's mailbox, or with the reason that this will never be known.
/// Dropping or cancelling it leaves the call alone.
class DeliveryEvent : public Pending<void> {
 public:
  explicit DeliveryEvent(detail::Operation& call) : Pending(detail::deliveryOf(call)) {}
};

/// A call that has been sent.
template <class Results>
class [[nodiscard]] PendingCall : public Pending<Reply<Results>> {
 public:
  using Pending<Reply<Results>>::Pending;
  PendingCall() = default;
  PendingCall(PendingCall&&) noexcept = default;
  PendingCall& operator=(PendingCall&&) noexcept = default;
  [[gnu::always_inline]] ~PendingCall() = default;

  DeliveryEvent delivered() const { return DeliveryEvent(this->checked()); }

  /// References in the results, to be called before they arrive: `Ref<File> file =
  /// open.pipeline().getFile()`. While one exists, dropping this does not cancel the call, unless memory was
  /// lent to it.
  typename Results::Pipeline pipeline() const {
    return typename Results::Pipeline(detail::pipelineOf(this->checked()));
  }
};

template <class Results>
struct detail::ResultOf<Reply<Results>> {
  [[gnu::always_inline]] static Result<Reply<Results>> take(Rc<Operation> call) {
    if (isUnlikely(!call->isCall())) return passedOn(*call);
    try {
      return Result<Reply<Results>>(std::in_place, std::move(call));
    } catch (...) {
      return malformedReply();
    }
  }
  [[gnu::noinline]] static Result<Reply<Results>> passedOn(Operation& operation) {
    return static_cast<ValueOperation<Reply<Results>>&>(operation).takeValue();
  }
};

}  // namespace errand
