// What errand._messaging asks of a node's tags and active messages.
#include <errand/rpc/messaging.h>
#include <errand/rpc/python/memory.h>
#include <errand/rpc/python/nodes.h>
#include <errand/rpc/python/pending.h>
#include <errand/rpc/python/values.h>

namespace errand::python {
namespace {

using CorePtr = std::shared_ptr<Core>;

struct EndpointObject : Boxed {
  Owned<Endpoint> endpoint;
};

struct MessageObject : Boxed {
  /// It may be handed to another thread for disposal, and moving a Message uses its node.
  Owned<std::unique_ptr<Message>> message;
};

py::object toEndpoint(const CorePtr& core, Endpoint endpoint) {
  return box<EndpointObject>(Owned(core, std::move(endpoint)));
}

py::object toMessage(const CorePtr& core, Message&& message) {
  return box<MessageObject>(Owned(core, std::make_unique<Message>(std::move(message))));
}

py::object toTagInfo(const CorePtr& core, const TagInfo& info) {
  return call(support("make_tag_info"), py::int_(info.tag), py::int_(info.sizeBytes),
              toEndpoint(core, info.from));
}

template <class T>
Pending<T> withLimit(Future<T> future, py::handle timeout) {
  if (!timeout.is_none()) future.timeout(toDuration(timeout));
  Pending<T> pending = std::move(future);
  return pending;
}

/// A callback of the node's, which has the loop call a Python function.
class Callback {
 public:
  Callback(Core& core, py::handle function) : core_(&core), function_(Held::make<Function>()) {
    function_->object = py::reinterpret_borrow<py::object>(function);
  }

  void operator()(Message& message) const {
    core_->takeGil();
    core_->post(function_->object, toMessage(core_->shared_from_this(), std::move(message)));
  }
  void operator()(const Endpoint& endpoint) const {
    core_->takeGil();
    core_->post(function_->object, toEndpoint(core_->shared_from_this(), endpoint));
  }

 private:
  struct Function : Held {
    py::object object;
  };
  Core* core_;
  std::shared_ptr<Function> function_;
};

/// A receiver is a number, or an owner with a number.
template <class Code>
auto withReceiver(py::handle receiver, Code code) {
  if (!PyTuple_Check(receiver.ptr())) return code(receiver.cast<uint32_t>());
  const std::string owner = fromStr(receiver[py::int_(0)]);
  return code(ReceiverName{owner, receiver[py::int_(1)].cast<uint64_t>()});
}

TagFilter toFilter(const CorePtr& core, uint64_t tag, uint64_t mask, py::handle source) {
  if (source.is_none()) return {.tag = tag, .mask = mask};
  Owned<Endpoint>& from = expect<EndpointObject>(source).endpoint;
  if (from.core() != core) throw Mistake{Mistake::Kind::Value, "the endpoint belongs to another node"};
  return {.tag = tag, .mask = mask, .from = *from};
}

py::object endpointTo(CoreObject& self, py::handle target) {
  return start(self.core, [&](Node& node) {
    NodeMessenger& messenger = node.messaging();
    if (auto* ref = tryUnbox<RefObject>(target)) {
      if (ref->ref.core() != self.core)
        throw Mistake{Mistake::Kind::Value, "the reference belongs to another node"};
      return toEndpoint(self.core, messenger.endpoint(*ref->ref).value());
    }
    if (!target.is_none())
      return toEndpoint(self.core, messenger.endpoint(std::string_view(fromStr(target))).value());
    py::object keeper;
    const DynamicCall* served = currentCall(*self.core, keeper);
    if (served == nullptr) throw Mistake{Mistake::Kind::Value, "only a handler of this node has a caller"};
    return toEndpoint(self.core, messenger.endpoint(*served).value());
  });
}

py::object receiveTag(CoreObject& self, py::handle buffer, uint64_t tag, uint64_t mask, py::handle source,
                      py::handle timeout) {
  const auto memory = Memory::pin(buffer, Memory::Use::Write);
  if (!timeout.is_none()) toDuration(timeout);
  return start(self.core, [&](Node& node) {
    auto receiving =
        node.messaging().receiveTag(toFilter(self.core, tag, mask, source), memory->destination());
    return watch(self.core, withLimit(std::move(receiving), timeout), toTagInfo, {memory});
  });
}

/// By tag if there is one, else to the receiver if there is one, and else for `pull`.
py::object sendMessage(EndpointObject& self, py::handle buffer, py::handle tag, py::handle receiver,
                       const py::bytes& header, bool sync, py::handle timeout) {
  const auto memory = Memory::pin(buffer, Memory::Use::Read);
  if (!timeout.is_none()) toDuration(timeout);
  const std::string headerText = header;
  const Bytes headerBytes = std::as_bytes(std::span(headerText));
  const SendOptions options{.sync = sync};
  const auto send = [&]() -> Future<> {
    if (!tag.is_none()) return self.endpoint->sendTag(tag.cast<uint64_t>(), memory->source(), options);
    if (receiver.is_none()) return self.endpoint->push(headerBytes, memory->source(), options);
    return withReceiver(
        receiver, [&](auto to) { return self.endpoint->send(to, headerBytes, memory->source(), options); });
  };
  return start(self.endpoint.core(),
               [&](Node&) { return watch(self.endpoint.core(), withLimit(send(), timeout), {memory}); });
}

/// Into new bytes if `destination` is None.
py::object readMessage(MessageObject& self, py::handle destination) {
  const CorePtr& core = self.message.core();
  const auto memory = destination.is_none() ? nullptr : Memory::pin(destination, Memory::Use::Write);
  return start(core, [&](Node&) {
    Message& message = **self.message;
    const auto made = memory ? nullptr : Held::make<NewBytes>(message.size());
    const auto toResult = [made, size = message.size()](const CorePtr&) {
      return made ? made->object : py::int_(size);
    };
    return watch(
        core,
        withLimit(message.receive(memory ? memory->destination() : Destination(made->bytes())), py::none()),
        toResult, {memory});
  });
}

void bindMessenger(Class& cores) {
  cores.method("endpoint", endpointTo)
      .method("receive_tag", receiveTag)
      .method("probe_tag",
              [](CoreObject& self, uint64_t tag, uint64_t mask, py::handle source) {
                return start(self.core, [&](Node& node) {
                  const auto info = node.messaging().probeTag(toFilter(self.core, tag, mask, source));
                  return info ? toTagInfo(self.core, *info) : py::none();
                });
              })
      .method("on_message",
              [](CoreObject& self, py::handle receiver, py::handle function) {
                return start(self.core, [&](Node& node) {
                  const Messenger::Handler handler =
                      function.is_none() ? Messenger::Handler() : Callback(*self.core, function);
                  withReceiver(receiver, [&](auto to) { node.messaging().onMessage(to, handler); });
                  return py::none();
                });
              })
      .method("on_accept", [](CoreObject& self, py::handle function) {
        return start(self.core, [&](Node& node) {
          using Function = std::function<void(const Endpoint&)>;
          node.messaging().onAccept(function.is_none() ? Function() : Callback(*self.core, function));
          return py::none();
        });
      });
}

}  // namespace

void bindMessaging(py::module_& module, Class& cores) {
  bindMessenger(cores);
  Class::of<EndpointObject>(module, "errand._core.Endpoint")
      .property("core", [](EndpointObject& self) { return box<CoreObject>(self.endpoint.core()); })
      .method("describe",
              [](EndpointObject& self) {
                const Core::Lock lock(*self.endpoint.core());
                const Endpoint& endpoint = *self.endpoint;
                const ConnectionInfo info{endpoint.peerName(), endpoint.transport(),
                                          endpoint.transportReason(), endpoint.identity()};
                return py::make_tuple(endpoint.id(), !endpoint.status(), toPython(info));
              })
      .method("is_same",
              [](EndpointObject& self, EndpointObject& other) { return *self.endpoint == *other.endpoint; })
      .method("send", sendMessage)
      .method("pull",
              [](EndpointObject& self, py::handle timeout) {
                const CorePtr& core = self.endpoint.core();
                if (!timeout.is_none()) toDuration(timeout);
                return start(core, [&](Node&) {
                  return watch(core, withLimit(self.endpoint->pull(), timeout), toMessage);
                });
              })
      .method("close",
              [](EndpointObject& self) {
                const CorePtr& core = self.endpoint.core();
                return start(
                    core, [&](Node&) { return watch(core, withLimit(self.endpoint->close(), py::none())); });
              })
      .method("abort", [](EndpointObject& self) {
        return start(self.endpoint.core(), [&](Node&) { return self.endpoint->abort(), py::none(); });
      });
  Class::of<MessageObject>(module, "errand._core.Message")
      .method("describe",
              [](MessageObject& self) {
                const Core::Lock lock(*self.message.core());
                const Message& message = **self.message;
                const py::bytes header(std::string(reinterpret_cast<const char*>(message.header().data()),
                                                   message.header().size()));
                return py::make_tuple(header, message.size(),
                                      toEndpoint(self.message.core(), message.endpoint()));
              })
      .method("read", readMessage)
      .method("refuse", [](MessageObject& self, py::handle described) {
        const Error why = toError(described);
        const Core::Lock lock(*self.message.core());
        (*self.message)->refuse(why);
      });
}

}  // namespace errand::python
