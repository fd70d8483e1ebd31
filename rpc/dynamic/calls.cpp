// Requests, replies and incoming calls. Each gives a schema to the untyped form that generated code uses.
#include <errand/errand.capnp.h>
#include <errand/rpc/dynamic.h>
#include <errand/rpc/dynamic/fields.h>
#include <errand/rpc/dynamic/loaded.h>
#include <errand/transport/base/text.h>

namespace errand {

using namespace detail;

namespace {

capnp::_::StructSize sizeOf(capnp::StructSchema type) {
  const auto layout = type.getProto().getStruct();
  return {layout.getDataWordCount(), layout.getPointerCount()};
}

capnp::DynamicStruct::Builder asDynamic(capnp::_::StructBuilder builder, capnp::StructSchema type) {
  return capnp::AnyStruct::Builder(builder).as<capnp::DynamicStruct>(type);
}

capnp::DynamicStruct::Reader bulkValue(const DynamicSchema& schema, Bulk::Reader field) {
  return capnp::AnyStruct::Reader(field).as<capnp::DynamicStruct>(
      schema.loader().get(capnp::typeId<Bulk>()).asStruct());
}

Bulk::Reader asBulk(const capnp::DynamicValue::Reader& field) {
  if (field.getType() != capnp::DynamicValue::STRUCT || !isBulk(field.as<capnp::DynamicStruct>().getSchema()))
    raiseMisuse("expected the value of an Errand.Bulk field");
  return field.as<capnp::DynamicStruct>().as<Bulk>();
}

}  // namespace

DynamicRequest::DynamicRequest(const AnyRef& ref, const DynamicMethod& method)
    : DynamicRequest(Draft(ref, DynamicAccess::loaded(method).info()), method) {}

DynamicRequest::DynamicRequest(Draft draft, const DynamicMethod& method)
    : DynamicBuilder(method.schema(), asDynamic(draft.params(sizeOf(method.type().getParamType())),
                                                method.type().getParamType())),
      draft_(std::move(draft)),
      method_(method) {}

DynamicRequest& DynamicRequest::timeout(SaturatingDuration timeout) {
  draft_.setTimeout(timeout);
  return *this;
}

DynamicRequest& DynamicRequest::deadline(TimePoint deadline) {
  draft_.setDeadline(deadline);
  return *this;
}

DynamicRequest& DynamicRequest::independent() {
  draft_.setIndependent();
  return *this;
}

DynamicRequest& DynamicRequest::metadata(std::string_view key, std::string_view value) {
  draft_.metadata().set(key, value);
  return *this;
}

DynamicRequest& DynamicRequest::trace(const TraceContext& parent) {
  draft_.setTrace(parent);
  return *this;
}

DynamicRequest& DynamicRequest::balanceKey(std::string_view key) {
  draft_.setBalanceKey(key);
  return *this;
}

capnp::DynamicStruct::Reader DynamicRequest::attach(Bytes data) {
  return bulkValue(method_.schema(), bulkField<Bulk>(draft_.attach(SharedBuffer(data, nullptr), false)));
}

capnp::DynamicStruct::Reader DynamicRequest::attach(SharedBuffer data) {
  return bulkValue(method_.schema(), bulkField<Bulk>(draft_.attach(std::move(data), true)));
}

capnp::DynamicStruct::Reader DynamicRequest::attach(BulkSource data) {
  return bulkValue(method_.schema(), bulkField<Bulk>(draft_.attach(std::move(data))));
}

DynamicRequest& DynamicRequest::receiveInto(std::string_view path, BulkDestination destination) {
  const capnp::StructSchema results = method_.type().getResultType();
  const DynamicPath field(method_.schema(), results, path);
  field.requireType(isBulk(field.type()), "an Errand.Bulk");
  draft_.receiveInto(
      [field, results](capnp::AnyPointer::Reader root) {
        try {
          return BulkName::of(asBulk(field.read(root.getAs<capnp::DynamicStruct>(results))));
        } catch (const Exception&) {
          return BulkName();  // A list is shorter, or a union holds something else.
        }
      },
      std::move(destination));
  return *this;
}

Draft& DynamicRequest::spent() {
  static_cast<capnp::DynamicStruct::Builder&>(*this) = capnp::DynamicStruct::Builder();
  return draft_;
}

DynamicPendingCall DynamicRequest::send() {
  return {method_, PendingCall<capnp::AnyStruct>(spent().send(CallKind::TwoWay))};
}

Pending<void> DynamicRequest::stream() {
  if (!method_.type().isStreaming())
    throw Exception(ErrorCode::InvalidArgument, concat(method_.fullName(), " is not a stream; use send"));
  return spent().stream();
}

DeliveryEvent DynamicRequest::sendOneWay() {
  if (method_.type().isStreaming())
    throw Exception(ErrorCode::InvalidArgument, concat(method_.fullName(), " is a stream; use stream"));
  return DeliveryEvent(*spent().send(CallKind::OneWay));
}

DynamicPendingCall::Awaiter DynamicPendingCall::operator co_await() { return Awaiter(*this); }

Result<DynamicReply> DynamicPendingCall::withTypes(const DynamicMethod& method, Untyped reply) {
  if (!reply) return reply.error();
  return DynamicReply(method, *std::move(reply));
}

DynamicRef DynamicPendingCall::pipeline(std::string_view path) const {
  Operation& call = checked();
  const DynamicPath field(method_.schema(), method_.type().getResultType(), path);
  field.requireType(field.type().isInterface(), "an interface");
  return {Ref<AnyInterface>(capnp::Capability::Client(field.follow(pipelineOf(call)).asCap())),
          method_.schema().interface(field.type().asInterface())};
}

DynamicReply::DynamicReply(const DynamicMethod& method, Reply<capnp::AnyStruct> reply)
    : DynamicReader(method.schema(), reply.as<capnp::DynamicStruct>(method.type().getResultType())),
      reply_(std::move(reply)) {}

IncomingBulk DynamicReply::bulk(const capnp::DynamicValue::Reader& field) const {
  return reply_.bulk(asBulk(field));
}

DynamicReader DynamicCall::params() const {
  return {method_.schema(),
          capnp::AnyStruct::Reader(anyParams()).as<capnp::DynamicStruct>(method_.type().getParamType())};
}

DynamicBuilder DynamicCall::results() const {
  const capnp::StructSchema type = method_.type().getResultType();
  return {method_.schema(), asDynamic(anyResults(sizeOf(type)), type)};
}

IncomingBulk DynamicCall::bulk(const capnp::DynamicValue::Reader& field) const {
  return AnyCall::bulk(asBulk(field));
}

capnp::DynamicStruct::Reader DynamicCall::attach(BulkSource data) const {
  return bulkValue(method_.schema(), AnyCall::attach(std::move(data)));
}

capnp::DynamicStruct::Reader DynamicCall::attach(SharedBuffer data) const {
  return bulkValue(method_.schema(), AnyCall::attach(std::move(data)));
}

}  // namespace errand
