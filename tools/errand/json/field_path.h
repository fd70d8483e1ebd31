// A path names a field of parameters or results, with dots between names and list indexes: `parts.0.data`.
#pragma once

#include <errand/rpc/dynamic_schema.h>

#include <map>
#include <string>

namespace errand::cli {

inline std::string childPath(const std::string& path, const std::string& step) {
  return path.empty() ? step : path + "." + step;
}

/// The types of one message: the schema's, and those that the user has given to AnyPointer fields.
class FieldTypes {
 public:
  FieldTypes(const DynamicSchema& peer, capnp::StructSchema root) : schema(peer), root(root) {}

  /// It holds for every element of the lists on the path, whose indexes may be left out.
  void assume(const std::string& path, capnp::Type type);
  capnp::Type of(capnp::StructSchema::Field field, const std::string& path) const;
  /// Throws unless the path leads to an Errand.Bulk or to Data.
  void requireBytesAt(const std::string& path) const;

  const DynamicSchema& schema;
  const capnp::StructSchema root;

 private:
  capnp::Type follow(const std::string& path, bool needsIndexes) const;

  std::map<std::string, capnp::Type> assumed_;
};

}  // namespace errand::cli
