// What errand.Node and the blocking functions ask of a core.
#include <errand/rpc/python/actors.h>
#include <errand/rpc/python/memory.h>
#include <errand/rpc/python/nodes.h>
#include <errand/rpc/python/pending.h>

namespace errand::python {
namespace {

// The one option that no variable can set, and so `Options::set` does not know.
constexpr const char* kReadEnvironment = "readEnvironment";

/// From pairs of a name and its value as text.
Options toOptions(const py::dict& given) {
  Options options;
  for (const auto [name, value] : given) {
    if (fromStr(name) == kReadEnvironment) {
      options.readEnvironment = fromStr(value) != "off";
    } else {
      options.set(fromStr(name), fromStr(value)).value();
    }
  }
  return options;
}

py::dict describeOptions(const Options& options) {
  py::dict all;
  for (const auto& [name, value] : options.describe()) all[toStr(name)] = toStr(value);
  all[kReadEnvironment] = options.readEnvironment ? "on" : "off";
  return all;
}

py::dict statisticsOf(Node& node) {
  const Counters counters = node.counters();
  const Gauges gauges = node.gauges();
  const std::pair<const char*, uint64_t> figures[] = {{"connections", gauges.connections},
                                                      {"actors", gauges.actors},
                                                      {"queued_calls", gauges.queuedCalls},
                                                      {"outgoing_calls", gauges.outgoingCalls},
                                                      {"incoming_calls", gauges.incomingCalls},
                                                      {"open_transfers", gauges.openTransfers},
                                                      {"memory_bytes", gauges.memoryBytes},
                                                      {"frames_sent", counters.framesSent},
                                                      {"frames_received", counters.framesReceived},
                                                      {"stream_writes", counters.streamWrites},
                                                      {"retries", counters.retries},
                                                      {"hedges", counters.hedges},
                                                      {"bytes_mapped", counters.bytesMapped},
                                                      {"bytes_process_read", counters.bytesProcessRead},
                                                      {"bytes_placed", counters.bytesPlaced},
                                                      {"bytes_staged", counters.bytesStaged},
                                                      {"bytes_rdma_read", counters.bytesRdmaRead},
                                                      {"bytes_forwarded", counters.bytesForwarded},
                                                      {"bytes_device_copied", counters.bytesDeviceCopied},
                                                      {"bytes_device_staged", counters.bytesDeviceStaged}};
  py::dict all;
  for (const auto& [name, value] : figures) all[name] = value;
  return all;
}

/// The memory outlasts its registration.
struct RegistrationObject : Boxed {
  ~RegistrationObject() { release(); }
  void release() {
    if (core->inherited()) (void)new Registration(std::move(registration));
    registration = {};
    memory.reset();
    releaseHeld();
  }

  std::shared_ptr<Core> core;
  std::shared_ptr<Memory> memory;
  Registration registration;
};

py::object registerMemory(CoreObject& self, py::handle buffer) {
  const auto memory = Memory::pin(buffer, Memory::Use::Read);
  if (!memory->source().isContiguous())
    throw Mistake{Mistake::Kind::Value, "expected one piece of host memory"};
  return start(self.core, [&](Node& node) {
    return box<RegistrationObject>(self.core, memory, node.registerMemory(memory->source().bytes()).value());
  });
}

py::object spawnActor(CoreObject& self, py::handle object, py::handle name, bool owned, py::handle lease) {
  const SaturatingDuration silence = lease.is_none() ? SaturatingDuration(kForever) : toDuration(lease);
  const std::string published = name.is_none() ? "" : fromStr(name);
  return start(self.core, [&](Node& node) {
    const size_t before = self.core->actors.size();
    AnyLocal local;
    PythonActor& actor = PythonActor::of(self.core, object, owned, local, silence);
    try {
      if (!name.is_none()) node.publish(published, local);
    } catch (...) {
      if (self.core->actors.size() > before) local.stop();
      throw;
    }
    return makeRef(self.core, actor.ref(), actor.type());
  });
}

void stopActor(Core& core, py::handle object) {
  const auto found = core.actors.find(object.ptr());
  if (found == core.actors.end()) return;
  if (const auto local = found->second->local()) local->stop();
}

/// Makes a method of `code(node, arguments...)`, which runs under the lock.
template <class... Args, class Code>
auto onNode(Code code) {
  return [code](CoreObject& self, Args... args) {
    return start(self.core, [&](Node& node) -> py::object {
      if constexpr (std::is_void_v<decltype(code(node, args...))>) {
        code(node, args...);
        return py::none();
      } else {
        return code(node, args...);
      }
    });
  };
}

}  // namespace

std::vector<std::string> toStrings(py::handle texts) {
  if (PyUnicode_Check(texts.ptr())) throw Mistake{Mistake::Kind::Type, "expected a list of str, got one str"};
  std::vector<std::string> all;
  for (const py::handle text : texts) all.push_back(fromStr(text));
  return all;
}

py::object toRef(const std::shared_ptr<Core>& core, const DynamicRef& ref) {
  const auto schema = Held::make<Schema>(ref.interface().schema());
  return makeRef(core, ref, (*schema)[ref.interface().type()]);
}

Class bindNodes(py::module_& module) {
  using Text = const std::string&;
  Class::of<Service>(module, "errand._core.Service");
  Class::of<RegistrationObject>(module, "errand.Registration")
      .method("release", [](RegistrationObject& self) { self.release(); });
  module.def("open_core",
             [](const py::dict& options, py::object loop, py::object tasks, py::object authorize) {
               return box<CoreObject>(
                   Core::open(toOptions(options), std::move(loop), std::move(tasks), std::move(authorize)));
             });
  module.def("default_options", [] { return describeOptions(Options()); });
  module.def("close_all", Core::closeAll);

  return Class::of<CoreObject>(module, "errand._core.Core")
      .property("closed", [](CoreObject& self) { return self.core->closed(); })
      .property("inherited", [](CoreObject& self) { return self.core->inherited(); })
      .property("blocking", [](CoreObject& self) { return self.core->blocking(); })
      .method("close", [](CoreObject& self) { self.core->close(); })
      .method("service", [](CoreObject& self) { return box<Service>(self.core, false); })
      .method("descriptor", onNode([](Node& node) { return py::int_(node.descriptor()); }))
      .method("options", onNode([](Node& node) { return describeOptions(Options(node.options())); }))
      .method("statistics", onNode(statisticsOf))
      .method("prometheus_text", onNode([](Node& node) { return toStr(node.prometheusText()); }))
      .method("connections", onNode([](Node& node) {
                py::list all;
                for (const ConnectionInfo& info : node.connections()) all.append(toPython(info));
                return all;
              }))
      .method("listen", onNode<Text>([](Node& node, Text address) { return toStr(node.listen(address)); }))
      .method("serve_admin",
              onNode<Text>([](Node& node, Text address) { return toStr(node.serveAdmin(address)); }))
      .method("unpublish", onNode<Text>([](Node& node, Text name) { node.unpublish(name); }))
      .method("advertise",
              onNode<py::handle>([](Node& node, py::handle all) { node.advertise(toStrings(all)); }))
      .method("set_health", onNode<bool, Text>([](Node& node, bool serving, Text reason) {
                node.setHealth(serving ? Health::Serving : Health::NotServing, reason);
              }))
      .method("set_credentials", onNode<const py::dict&>([](Node& node, const py::dict& given) {
                node.setCredentials(given.empty() ? node.options().tls : toOptions(given).tls).value();
              }))
      .method("register", registerMemory)
      .method("spawn", spawnActor)
      .method("stop",
              [](CoreObject& self, py::handle object) {
                return start(self.core, [&](Node&) { return stopActor(*self.core, object), py::none(); });
              })
      .method("connect",
              [](CoreObject& self, Text reference, TypeObject& interface) {
                return start(self.core, [&](Node& node) {
                  return makeRef(self.core, node.connect<AnyInterface>(reference), *interface.type);
                });
              })
      .method("reflect",
              [](CoreObject& self, Text reference) {
                return perform(self.core,
                               [&](Node& node) { return watch(self.core, reflect(node, reference), toRef); });
              })
      .method("announce",
              [](CoreObject& self, Text etcd, Text address, uint32_t weight) {
                return start(self.core, [&](Node& node) {
                  return watch(self.core, node.announce(etcd, {.address = address, .weight = weight}));
                });
              })
      .method("drain", [](CoreObject& self, py::handle timeout) {
        return perform(self.core,
                       [&](Node& node) { return watch(self.core, node.drain(toDuration(timeout))); });
      });
}

}  // namespace errand::python
