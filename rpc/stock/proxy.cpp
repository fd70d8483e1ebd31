#include <errand/rpc/stock/proxy.h>

#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/server/incoming_call.h>
#include <errand/transport/base/text.h>

#include <list>

namespace errand::detail::stock {
namespace {

// A peer chooses the methods, and an actor's table of them grows with their number and their indices.
constexpr size_t kMaxProxiedMethods = 256, kMaxProxiedIndex = 1024;

constexpr MethodInfo kForwardMethod{0, 1, "(proxy)", "forward", true};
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
  struct Method {
    Method(Proxy& owner, uint64_t interfaceId, uint16_t index)
        : proxy(owner),
          interfaceName("0x" + formatHex(interfaceId)),
          name(concat("@", index)),
          info{interfaceId, index, interfaceName, name, true, kForever} {}

    Proxy& proxy;
    const std::string interfaceName;
    const std::string name;
    const MethodInfo info;
  };

  static Task<> forward(const Method* method, Rc<IncomingCall> served) {
    const Rc<Operation> operation =
        OutgoingCall::make(RefAccess::reference(method->proxy.target), method->info);
    auto& made = static_cast<OutgoingCall&>(*operation);
    CallRuntime& node = served->caller().node();
    copyOnward(node, served->params(), made.params(), kNever);
    made.send(CallKind::TwoWay);
    Pending<void> pending(made);
    const Status status = co_await std::move(pending);
    if (!status) co_return served->fail(status.error());
    copyOnward(node, made.results(), served->results(), made.deadline());
  }

  BoundMethod errand_findMethod(uint64_t interfaceId, uint16_t index) override {
    if (methods_.size() == kMaxProxiedMethods || index >= kMaxProxiedIndex) return {};
    return {
        &kForwardMethod, &methods_.emplace_back(*this, interfaceId, index),
        [](void* method, IncomingCall& call) { return forward(static_cast<Method*>(method), Rc(&call)); }};
  }
  ActorSchema errand_schema() const override { return {.packedNodes = {kProxyMark, 0}}; }

  std::list<Method> methods_;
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
