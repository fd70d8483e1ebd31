#include "schema_set.h"

namespace errand::detail::idl {

SchemaSet::SchemaSet(capnp::schema::CodeGeneratorRequest::Reader request) {
  for (const SchemaNode node : request.getNodes()) nodes_.emplace(node.getId(), node);
}

SchemaNode SchemaSet::operator[](uint64_t id) const {
  const auto found = nodes_.find(id);
  if (found == nodes_.end()) throw std::runtime_error("the request lacks node " + std::to_string(id));
  return found->second;
}

std::vector<SchemaNode> SchemaSet::scopes(SchemaNode node) const {
  std::vector<SchemaNode> chain;
  if (node.getScopeId() != 0) chain = scopes((*this)[node.getScopeId()]);
  chain.push_back(node);
  return chain;
}

std::vector<SchemaNode> SchemaSet::declarationsIn(SchemaNode scope) const {
  std::vector<SchemaNode> all;
  for (const auto nested : scope.getNestedNodes()) {
    all.push_back((*this)[nested.getId()]);
    const auto deeper = declarationsIn(all.back());
    all.insert(all.end(), deeper.begin(), deeper.end());
  }
  return all;
}

std::string shortName(SchemaNode node) {
  return std::string(node.getDisplayName()).substr(node.getDisplayNamePrefixLength());
}

std::string dottedName(SchemaNode node) {
  const std::string name = node.getDisplayName();
  return name.substr(name.rfind(':') + 1);
}

std::string placeOf(SchemaNode node, const std::string& member) {
  const std::string name = node.getDisplayName();
  return name.substr(0, name.rfind(':')) + ": " + dottedName(node) + (member.empty() ? "" : "." + member);
}

}  // namespace errand::detail::idl
