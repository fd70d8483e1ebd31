#include <errand/rpc/client/channel.h>
#include <errand/rpc/client/reference.h>
#include <errand/rpc/core/node_core.h>
#include <errand/rpc/dynamic.h>
#include <errand/rpc/dynamic/loaded.h>
#include <errand/rpc/server/incoming_call.h>

#include <bit>

namespace errand {

using namespace detail;

DynamicActor::DynamicActor(DynamicInterface interface) : interface_(std::move(interface)) {
  const auto& methods = DynamicAccess::loaded(interface_).methods;
  handlers_.reserve(methods.size());
  for (const LoadedMethod& method : methods) {
    method.info();  // The first use can throw, which errand_findMethod must not.
    handlers_.push_back({this, &method});
  }
}

std::optional<AnyLocal> DynamicActor::local() const {
  const AnyRef ref = self<AnyInterface>();
  const Channel& channel = *RefAccess::reference(ref).route().channel().value();
  ActorCell* cell = coreOf(node()).directory().findOwn(channel.target());
  if (cell == nullptr) return std::nullopt;
  return AnyLocal(*cell);
}

BoundMethod DynamicActor::errand_findMethod(uint64_t interfaceId, uint16_t index) {
  const auto& byNumber = DynamicAccess::loaded(interface_).byNumber;
  const auto found = byNumber.find({interfaceId, index});
  if (found == byNumber.end()) return {};
  Handler& handler = handlers_[found->second];
  return {
      &handler.method->info(), &handler, [](void* self, IncomingCall& call) {
        const auto [actor, method] = *static_cast<Handler*>(self);
        return actor->handle(DynamicCall(call, DynamicAccess::handle(actor->interface_.schema(), *method)));
      }};
}

ActorSchema DynamicActor::errand_schema() const {
  const capnp::Schema type = interface_.type();
  // A capnp::Schema is this one pointer, and has no accessor for it.
  const auto* brand = std::bit_cast<const capnp::_::RawBrandedSchema*>(type);
  return {type.getProto().getId(), type.isBranded() ? brand : nullptr,
          DynamicAccess::loaded(interface_).packedNodes};
}

Running DynamicCall::running() const {
  const bool underWay = incoming_->state() == IncomingCall::State::Running;
  return {&incoming_->scheduler(), underWay ? incoming_ : nullptr};
}

}  // namespace errand
