#include "reorder.h"

#include <set>

namespace errand::detail::idl {
namespace {

/// Orders what one scope declares, moving only what has to move.
class ScopeOrder {
 public:
  ScopeOrder(const SchemaSet& schemas, SchemaNode scope) : schemas_(schemas) {
    for (const auto nested : scope.getNestedNodes()) unplaced_.emplace(nested.getId(), unplaced_.size());
    for (const auto nested : scope.getNestedNodes()) place(nested.getId());
  }

  /// Indices into the scope's nested nodes.
  const std::vector<unsigned>& indices() const { return indices_; }

 private:
  void place(uint64_t id) {
    const auto entry = unplaced_.extract(id);
    if (!entry) return;
    auto members = schemas_.declarationsIn(schemas_[id]);
    members.push_back(schemas_[id]);
    for (const SchemaNode member : members) {
      if (!member.isInterface()) continue;
      for (const auto superclass : member.getInterface().getSuperclasses()) {
        for (const SchemaNode holder : schemas_.scopes(schemas_[superclass.getId()])) place(holder.getId());
      }
    }
    indices_.push_back(entry.mapped());
  }

  const SchemaSet& schemas_;
  std::map<uint64_t, unsigned> unplaced_;
  std::vector<unsigned> indices_;
};

}  // namespace

void putSuperclassesFirst(capnp::schema::CodeGeneratorRequest::Reader request, capnp::MessageBuilder& copy) {
  const SchemaSet schemas(request);
  std::set<uint64_t> compiled;
  for (const auto file : request.getRequestedFiles()) {
    compiled.insert(file.getId());
    for (const SchemaNode node : schemas.declarationsIn(schemas[file.getId()])) compiled.insert(node.getId());
  }

  copy.setRoot(request);
  for (auto node : copy.getRoot<capnp::schema::CodeGeneratorRequest>().getNodes()) {
    if (!compiled.contains(node.getId())) continue;
    const SchemaNode original = schemas[node.getId()];
    const ScopeOrder order(schemas, original);
    for (unsigned i = 0; i < order.indices().size(); ++i) {
      node.getNestedNodes().setWithCaveats(i, original.getNestedNodes()[order.indices()[i]]);
    }
  }
}

}  // namespace errand::detail::idl
