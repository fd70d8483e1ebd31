// What errand.Cluster asks of a balanced reference.
#include <errand/rpc/python/nodes.h>
#include <errand/rpc/python/pending.h>
#include <errand/rpc/python/values.h>

namespace errand::python {
namespace {

struct ClusterObject : Boxed {
  Owned<Cluster<AnyInterface>> cluster;
  std::string name;
};

std::vector<ClusterMember> toMembers(const py::dict& weights) {
  std::vector<ClusterMember> members;
  for (const auto [address, weight] : weights) members.push_back({fromStr(address), weight.cast<uint32_t>()});
  return members;
}

py::object makeCluster(CoreObject& self, const std::string& name, py::handle members, const py::dict& given) {
  BalanceOptions options;
  options.strategy = static_cast<Strategy>(given["strategy"].cast<uint8_t>());
  options.maxAttempts = given["max_attempts"].cast<uint32_t>();
  options.retryBurst = given["retry_burst"].cast<uint32_t>();
  options.retryRatio = given["retry_ratio"].cast<double>();
  options.refresh = toDuration(given["refresh"]);
  options.hedgeAfter = toDuration(given["hedge_after"]);
  options.ejectAfter = toDuration(given["eject_after"]);
  const Members source = PyUnicode_Check(members.ptr())
                             ? Members::parse(fromStr(members))
                             : Members::weighted(toMembers(members.cast<py::dict>()));
  return start(self.core, [&](Node& node) {
    return box<ClusterObject>(Owned(self.core, node.cluster<AnyInterface>(name, source, options)), name);
  });
}

/// The balanced reference, with the interface of the first member that tells it.
Task<DynamicRef> reflectCluster(Node& node, Cluster<AnyInterface> cluster, std::string name) {
  Pending<void> known = cluster.changedSince(0);
  const Status found = co_await known;
  found.value();
  Error failure(ErrorCode::NotFound, "\"" + name + "\" has no member to ask for its interface");
  const std::vector<ClusterMember> members = cluster.members();
  for (const ClusterMember& member : members) {
    Pending<DynamicRef> asking = reflect(node, member.address + "/" + name);
    const Result<DynamicRef> answer = co_await asking;
    if (answer) co_return DynamicRef(cluster.ref(), answer->interface());
    failure = answer.error();
    if (failure.code() == ErrorCode::Cancelled) break;
  }
  throw Exception(failure);
}

/// Makes a method of `code(self, arguments...)`, which runs under the lock.
template <class... Args, class Code>
auto onCluster(Code code) {
  return [code](ClusterObject& self, Args... args) {
    return start(self.cluster.core(), [&](Node&) -> py::object { return code(self, args...); });
  };
}

}  // namespace

void bindClusters(py::module_& module, Class& cores) {
  using Self = ClusterObject;
  using Text = const std::string&;
  cores.method("cluster", makeCluster);
  Class::of<Self>(module, "errand._core.Cluster")
      .method("reflect",
              [](Self& self) {
                const auto& core = self.cluster.core();
                return perform(core, [&](Node& node) {
                  return watch(core, node.start(reflectCluster(node, *self.cluster, self.name)), toRef);
                });
              })
      .method("ref",
              onCluster<TypeObject&, py::handle>([](Self& self, TypeObject& interface, py::handle among) {
                return makeRef(self.cluster.core(),
                               among.is_none() ? self.cluster->ref() : self.cluster->among(toStrings(among)),
                               *interface.type);
              }))
      .method("members", onCluster([](Self& self) {
                py::dict weights;
                for (const ClusterMember& member : self.cluster->members())
                  weights[toStr(member.address)] = member.weight;
                return weights;
              }))
      .method("set_members", onCluster<const py::dict&>([](Self& self, const py::dict& weights) {
                self.cluster->setMembers(toMembers(weights)).value();
                return py::none();
              }))
      .method("version", onCluster([](Self& self) { return py::int_(self.cluster->version()); }))
      .method("changed_since", onCluster<uint64_t>([](Self& self, uint64_t version) {
                return watch(self.cluster.core(), self.cluster->changedSince(version));
              }))
      .method("owners", onCluster<py::handle, size_t>([](Self& self, py::handle key, size_t count) {
                py::list owners;
                for (const std::string& address : self.cluster->owners(fromStr(key), count))
                  owners.append(toStr(address));
                return owners;
              }))
      .method("usable", onCluster<Text>([](Self& self, Text address) {
                return py::bool_(self.cluster->usable(address));
              }));
}

}  // namespace errand::python
