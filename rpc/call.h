#pragma once

#include <errand/rpc/bulk.h>
#include <errand/rpc/metadata.h>
#include <errand/transport/base/security.h>

#include <string>

namespace errand {

class NodeMessenger;
struct TraceContext;

namespace detail {
class IncomingCall;
}  // namespace detail

/// A call as its handler sees it, whatever its types. It is a handle: copies refer to the same call, which
/// ends when the handler does. Its parameters live while any copy does.
class AnyCall {
 public:
  explicit AnyCall(detail::IncomingCall& call);

  /// The call fails with this error, whatever is in its results: `co_return call.fail(...)`.
  void fail(Error error) const;
  void fail(ErrorCode code, std::string message) const { fail(Error(code, std::move(message))); }

  /// `TimePoint::max()` if it has none.
  TimePoint deadline() const;
  /// True once the caller has given up or gone, or the deadline has passed. The handler's awaits then fail.
  bool cancelled() const;
  /// The address of the node that called.
  const std::string& peer() const;
  /// What that node has proved. It stays as it is for as long as this call.
  const PeerIdentity& identity() const;

  const Metadata& metadata() const;
  /// Goes with the results, or with the error.
  Metadata& replyMetadata() const;
  /// Its place in a trace, which the handler's calls inherit. Not `valid()` if it has none.
  const TraceContext& trace() const;

  /// The data of an `Errand.Bulk` field of the parameters. Fetch it before the handler ends.
  template <class B = Bulk>
  IncomingBulk bulk(typename B::Reader field) const {
    return takeBulk(detail::BulkName::of(field));
  }
  /// The value for an `Errand.Bulk` field of the results: `call.results().setValue(call.attach(buffer))`.
  template <class B = Bulk>
  typename B::Reader attach(SharedBuffer data) const {
    return detail::bulkField<B>(attachData(std::move(data)));
  }
  /// The same for a list of buffers, a range of a file, or a field that is passed on. Results outlive their
  /// handler, so memory that is only lent fails the call.
  template <class B = Bulk>
  typename B::Reader attach(BulkSource data) const {
    return detail::bulkField<B>(attachData(std::move(data)));
  }

 protected:
  capnp::_::StructReader anyParams() const;
  capnp::_::StructBuilder anyResults(capnp::_::StructSize size) const;

 private:
  friend class NodeMessenger;

  detail::IncomingCall& call() const;
  IncomingBulk takeBulk(detail::BulkName name) const;
  const detail::BulkName& attachData(SharedBuffer data) const;
  const detail::BulkName& attachData(BulkSource data) const;

  detail::Rc<detail::Counted> call_;
};

/// What a handler is given. A generated `FooActor` names it `BarCall` for each method `bar`.
template <class Params, class Results>
class Call : public AnyCall {
 public:
  using AnyCall::AnyCall;

  typename Params::Reader params() const { return typename Params::Reader(anyParams()); }
  /// Throws once the handler has ended, and builders from it must not be used then.
  typename Results::Builder results() const {
    return typename Results::Builder(anyResults(capnp::_::structSize<Results>()));
  }
};

}  // namespace errand
