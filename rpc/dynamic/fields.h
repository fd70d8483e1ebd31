#pragma once

#include <errand/rpc/dynamic.h>

#include <optional>
#include <string>
#include <vector>

namespace errand::detail {

/// A path such as "parts.0.data" that has been checked against the type of a struct.
class DynamicPath {
 public:
  /// Throws InvalidArgument with the nearest match.
  DynamicPath(DynamicSchema schema, capnp::StructSchema root, std::string_view text);

  capnp::Type type() const { return type_; }
  /// Throws unless `holds`. `wanted` reads as in "an interface".
  void requireType(bool holds, std::string_view wanted) const;

  /// These throw InvalidArgument if a list is too short. Reading also does if another member of a union is
  /// set.
  capnp::DynamicValue::Reader read(const capnp::DynamicStruct::Reader& root) const;
  void write(capnp::DynamicStruct::Builder root, const capnp::DynamicValue::Reader& value) const;
  capnp::DynamicValue::Builder init(capnp::DynamicStruct::Builder root, unsigned size) const;
  capnp::AnyPointer::Pipeline follow(capnp::AnyPointer::Pipeline root) const;

 private:
  /// Into a field of a struct, or else into an element of a list.
  struct Step {
    std::optional<capnp::StructSchema::Field> field;
    uint32_t index = 0;
  };

  [[noreturn]] void refuse(std::string_view problem) const;
  void requireIndex(const Step& step, uint32_t listSize) const;
  /// The struct or the list that the last step goes into.
  capnp::DynamicValue::Builder parent(capnp::DynamicStruct::Builder root) const;

  DynamicSchema schema_;
  std::string text_;
  std::vector<Step> steps_;
  capnp::Type type_;
};

}  // namespace errand::detail
