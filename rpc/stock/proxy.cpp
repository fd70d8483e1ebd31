#include <errand/rpc/stock/proxy.h>

#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/observe/forward_method.h>
#include <errand/rpc/server/incoming_call.h>

namespace errand::detail::stock {
namespace {

constexpr char kProxyMark[] = "";

/// Copies a message, and passes its bulk fields on under the names that they have.
void copyOnward(Scheduler& node, ReceivedMessage& from, BuiltMessage& to, TimePoint deadline) {
  to.root().set(from.root());
  for (uint32_t slot = 1; slot <= from.bulkCount(); ++slot)
    to.attach(from.takeBulk(node, {slot, from.id()}, deadline).forward().take(), from.id());
}

class Proxy final : public Actor {
 public:
  explicit Proxy(AnyRef ref) : target(std::move(ref)) {}

  const AnyRef target;

 private:
  Task<> forward(Rc<IncomingCall> served) const {
    MethodInfo method = kForwardMethod;
    method.interfaceId = served->interfaceId();
    method.index = served->methodIndex();
    const Rc<Operation> operation = OutgoingCall::make(RefAccess::reference(target), method);
    auto& made = static_cast<OutgoingCall&>(*operation);
    CallRuntime& node = served->caller().node();
    copyOnward(node, served->params(), made.params(), kNever);
    made.send(CallKind::TwoWay);
    Pending<void> pending(made);
    const Status status = co_await std::move(pending);
    if (!status) co_return served->fail(status.error());
    copyOnward(node, made.results(), served->results(), made.deadline());
  }

  BoundMethod errand_findMethod(uint64_t, uint16_t) override {
    return {&kForwardMethod, this,
            [](void* self, IncomingCall& call) { return static_cast<Proxy*>(self)->forward(Rc(&call)); }};
  }
  // NOLINTNEXTLINE(bugprone-string-constructor): only its address is used.
  ActorSchema errand_schema() const override { return {.packedNodes = {kProxyMark, 0}}; }
};

}  // namespace

AnyRef spawnProxy(Directory& directory, AnyRef target) {
  if (!directory.node().root().cancellation()) return {};
  auto proxy = std::make_unique<Proxy>(std::move(target));
  void* const object = proxy.get();
  return directory.node().referenceTo(
      directory.add({.instance = {std::move(proxy), object}, .reentrant = true, .owned = true}));
}

const AnyRef* targetOfProxy(const ActorCell& cell) {
  return cell.schema().packedNodes.data() == kProxyMark ? &static_cast<Proxy*>(cell.object())->target
                                                        : nullptr;
}

}  // namespace errand::detail::stock
