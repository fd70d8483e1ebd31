#pragma once

#include <map>
#include <set>
#include <string>

#include "schema/types.h"

namespace errand::cli {

/// How types and values are spelt once declarations from several files have been put into one. Those that
/// come with Errand or Cap'n Proto are imported instead, and any others whose names clash are renamed.
class SourceNames {
 public:
  explicit SourceNames(const DynamicSchema& schema);

  bool isImported(SchemaNode node) const;
  /// What its declaration calls it.
  std::string declared(SchemaNode node) const;
  std::string use(uint64_t id, capnp::schema::Brand::Reader brand);
  std::string type(capnp::schema::Type::Reader type);
  /// Empty for one that the language cannot express.
  std::string value(capnp::schema::Value::Reader value, capnp::Type type);

  /// A `using` for each import that has been needed so far.
  const std::set<std::string>& imports() const { return imports_; }
  /// Of the method that is being written.
  capnp::List<capnp::schema::Node::Parameter>::Reader methodParameters;

 private:
  std::string arguments(SchemaNode scope, capnp::schema::Brand::Reader brand);
  void append(std::string& to, const capnp::DynamicValue::Reader& value);

  const DynamicSchema& schema_;
  std::map<uint64_t, std::string> topLevel_;
  /// Names that, somewhere, would hide a top-level one.
  std::set<std::string> inner_;
  std::set<std::string> imports_;
  size_t valuesLeft_ = 1 << 22;
};

}  // namespace errand::cli
