// What the handles of dynamic_schema.h refer to. Their LoadedSchema owns it all.
#pragma once

#include <errand/rpc/dynamic/pack_schema.h>
#include <errand/rpc/dynamic_schema.h>
#include <errand/rpc/method.h>

#include <capnp/message.h>

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace errand::detail {

struct LoadedMethod {
  /// `description`, with static storage. Throws if the method table is full.
  const MethodInfo& info() const;

  capnp::InterfaceSchema::Method type;
  std::string name;
  std::string fullName;
  /// Of the interface that declares it, without arguments.
  std::string interfaceName;
  /// Its views last only as long as the schema.
  MethodInfo description{};
  mutable std::atomic<const MethodInfo*> interned = nullptr;
};

struct LoadedInterface {
  /// Throws if the interface is malformed.
  LoadedInterface(const DynamicSchema& schema, const SchemaNodes& nodes, capnp::InterfaceSchema loaded);

  const capnp::InterfaceSchema type;
  std::deque<LoadedMethod> methods;
  /// Indexes into `methods`: by name and full name, and by the declaring interface's id and the ordinal.
  std::map<std::string_view, size_t> byName;
  std::map<std::pair<uint64_t, uint16_t>, size_t> byNumber;
  /// What reflection tells of it.
  std::string packedNodes;
};

struct LoadedSchema {
  struct Hash {
    size_t operator()(capnp::Schema schema) const { return schema.hashCode(); }
  };

  capnp::MallocMessageBuilder copy;
  capnp::SchemaLoader loader;
  SchemaNodes nodes;
  std::vector<SchemaNode> ordered;

  /// Interfaces are loaded when first asked for. Nothing else changes after construction.
  std::mutex mutex;
  std::unordered_map<capnp::Schema, LoadedInterface, Hash> interfaces;
};

struct DynamicAccess {
  static const LoadedInterface& loaded(const DynamicInterface& interface) { return *interface.loaded_; }
  static const LoadedMethod& loaded(const DynamicMethod& method) { return *method.loaded_; }
  static DynamicMethod handle(const DynamicSchema& schema, const LoadedMethod& method) {
    return {schema, method};
  }
};

/// "Outer.Inner".
std::string dottedName(const DynamicSchema& schema, SchemaNode node);

}  // namespace errand::detail
