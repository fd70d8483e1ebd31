#include "json/field_path.h"

#include <sstream>

#include "text.h"

namespace errand::cli {
namespace {

bool isIndex(const std::string& step) {
  return !step.empty() && step.find_first_not_of("0123456789") == step.npos;
}

std::string withoutIndexes(const std::string& path) {
  std::string names;
  std::istringstream steps(path);
  for (std::string step; std::getline(steps, step, '.');)
    names = isIndex(step) ? names : childPath(names, step);
  return names;
}

}  // namespace

void FieldTypes::assume(const std::string& path, capnp::Type type) {
  if (const capnp::Type declared = follow(path, false); !declared.isAnyPointer())
    throw Exception(ErrorCode::InvalidArgument,
                    concat(path, " has a type already: ", schema.typeName(declared)));
  if (!isPointer(type))
    throw Exception(ErrorCode::InvalidArgument,
                    concat(path, " is a pointer, and cannot hold a ", schema.typeName(type)));
  assumed_[withoutIndexes(path)] = type;
}

capnp::Type FieldTypes::of(capnp::StructSchema::Field field, const std::string& path) const {
  const capnp::Type type = field.getType();
  const auto found = type.isAnyPointer() ? assumed_.find(withoutIndexes(path)) : assumed_.end();
  return found == assumed_.end() ? type : found->second;
}

void FieldTypes::requireBytesAt(const std::string& path) const {
  if (const capnp::Type type = follow(path, true); !isBulk(type) && !type.isData()) {
    throw Exception(ErrorCode::InvalidArgument, concat("expected an Errand.Bulk or Data field, but ", path,
                                                       " is of type ", schema.typeName(type)));
  }
}

capnp::Type FieldTypes::follow(const std::string& path, bool needsIndexes) const {
  capnp::Type type = root;
  std::string walked;
  std::istringstream steps(path);
  for (std::string step; std::getline(steps, step, '.'); walked = childPath(walked, step)) {
    while (!needsIndexes && type.isList() && !isIndex(step)) type = type.asList().getElementType();
    if (type.isList() && isIndex(step)) {
      type = type.asList().getElementType();
    } else if (type.isStruct() && !isBulk(type)) {
      type = of(findField(type.asStruct(), step, walked), childPath(walked, step));
    } else {
      throw Exception(ErrorCode::InvalidArgument,
                      concat(walked, " is of type ", schema.typeName(type), ", and has no ",
                             type.isList() ? "index" : "field", " \"", step, "\""));
    }
  }
  return type;
}

}  // namespace errand::cli
