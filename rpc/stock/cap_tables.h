#pragma once

#include <errand/rpc/stock/callee.h>
#include <errand/rpc/stock/id_table.h>

#include <map>
#include <unordered_map>

namespace errand::detail::stock {

/// The imports, exports and embargoes of one connection. Its `on` functions throw if the peer is at fault.
class CapTables : Immovable {
 public:
  using Callees = std::vector<Rc<Callee>>;
  using ExportIds = std::vector<uint32_t>;

  explicit CapTables(Connection& connection) : connection_(connection) {}

  bool empty() const { return imports_.empty() && exports_.size() == 0 && embargoes_.size() == 0; }
  bool awaitsPeer() const { return embargoes_.size() > 0; }

  /// The same for all references to one capability. Null for an empty reference.
  Rc<Callee> calleeFor(const AnyRef& ref);
  Callees calleesFor(const ReferenceTable& references);
  /// Gives the exports that the peer is to release.
  ExportIds describe(const Callees& callees, rpc::Payload::Builder payload);
  void release(const ExportIds& ids);
  /// Throws if the peer is at fault.
  ReferenceTable receive(rpc::Payload::Reader payload);

  /// Gives what takes a Waiting to that target, without failing. Throws if there is no such target.
  class Route {
   public:
    void send(Waiting& waiting);

   private:
    friend class CapTables;
    Connection* connection_ = nullptr;
    Callee* callee_ = nullptr;
    uint32_t answer_ = 0;
    FieldPath path_;
  };
  Route routeTo(rpc::MessageTarget::Reader target);

  void sendResolve(uint32_t promise, Callee& resolution, const Status& broken);
  /// Sends a Disembargo along the way that the calls of a promise have taken so far.
  void embargo(Capability& promise);

  void onResolve(rpc::Resolve::Reader resolve);
  void onResolveUnimplemented(rpc::Resolve::Reader resolve);
  void onRelease(uint32_t id, uint32_t count);
  /// False if it belongs to a higher level.
  bool onDisembargo(rpc::Disembargo::Reader disembargo);
  void close(const Error& why);

  void onImportDropped(const Import& import);
  void forgetCallee(Callee::Key key) { callees_.erase(key); }
  void countBarriers(int change);

 private:
  struct Export {
    Rc<Callee> callee;
    uint64_t timesSent = 0;
  };

  std::optional<uint32_t> describe(Callee& callee, rpc::CapDescriptor::Builder descriptor);
  AnyRef receive(rpc::CapDescriptor::Reader descriptor);
  AnyRef import(uint32_t id, bool isPromise);
  AnyRef promiseOf(Route route);
  Route routeTo(rpc::PromisedAnswer::Reader answer);
  Route routeToExport(uint32_t id);
  void reflectEmbargo(uint32_t id, const Result<Callee*>& callee);
  void checkRoom(size_t entries, std::string_view what);

  Connection& connection_;
  std::map<uint32_t, Import*> imports_;
  IdTable<Export> exports_;
  IdTable<Rc<Capability>> embargoes_;
  std::unordered_map<Callee::Key, Callee*> callees_;
  size_t barriers_ = 0;
};

}  // namespace errand::detail::stock
