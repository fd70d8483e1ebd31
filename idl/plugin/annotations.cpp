#include "annotations.h"

#include <errand/transport/base/text.h>

namespace errand::detail::idl {
namespace {

// As in errand.capnp.
constexpr uint64_t kBulkId = 0xe44a9d5c0b7f31b1;
constexpr uint64_t kReentrantId = 0xe44a9d5c0b7f31c2;
constexpr uint64_t kTimeoutId = 0xe44a9d5c0b7f31d3;
constexpr uint64_t kIdempotentId = 0xe44a9d5c0b7f31e4;

Duration parseTimeout(const std::string& text, const std::string& place) {
  const Result<Duration> timeout = parseDuration(text);
  if (!timeout) throw SchemaError(place, "$Errand.timeout: " + timeout.error().message());
  if (*timeout <= Duration::zero()) {
    throw SchemaError(place,
                      "$Errand.timeout: expected a positive time or \"forever\", not \"" + text + "\"");
  }
  return *timeout;
}

CallPolicy readPolicy(Annotations annotations, const std::string& place) {
  CallPolicy policy;
  for (const auto annotation : annotations) {
    if (annotation.getId() == kReentrantId) {
      if (policy.reentrant) throw SchemaError(place, "$Errand.reentrant is given twice");
      policy.reentrant = true;
    } else if (annotation.getId() == kIdempotentId) {
      if (policy.idempotent) throw SchemaError(place, "$Errand.idempotent is given twice");
      policy.idempotent = true;
    } else if (annotation.getId() == kTimeoutId) {
      if (policy.timeout != Duration::zero()) throw SchemaError(place, "$Errand.timeout is given twice");
      policy.timeout = parseTimeout(annotation.getValue().getText(), place);
    }
  }
  return policy;
}

bool holdsBulk(const SchemaSet& schemas, capnp::schema::Type::Reader type, capnp::AnyPointer::Reader value);

/// Whether a Bulk is set among the fields of `value`, which is a struct or group of this type.
bool holdsBulk(const SchemaSet& schemas, uint64_t typeId, capnp::AnyStruct::Reader value) {
  if (typeId == kBulkId) return true;
  const auto layout = schemas[typeId].getStruct();
  const auto data = value.getDataSection();
  const auto pointers = value.getPointerSection();
  const size_t tagByte = size_t{layout.getDiscriminantOffset()} * 2;
  const unsigned tag = tagByte + 1 < data.size() ? data[tagByte] | data[tagByte + 1] << 8 : 0;
  for (const auto field : layout.getFields()) {
    const unsigned fieldTag = field.getDiscriminantValue();
    if (fieldTag != capnp::schema::Field::NO_DISCRIMINANT && fieldTag != tag) continue;
    if (field.isGroup()) {
      if (holdsBulk(schemas, field.getGroup().getTypeId(), value)) return true;
    } else if (const auto slot = field.getSlot(); slot.getOffset() < pointers.size()) {
      if (holdsBulk(schemas, slot.getType(), pointers[slot.getOffset()])) return true;
    }
  }
  return false;
}

bool holdsBulk(const SchemaSet& schemas, capnp::schema::Type::Reader type, capnp::AnyPointer::Reader value) {
  if (value.isNull()) return false;
  if (type.isStruct())
    return holdsBulk(schemas, type.getStruct().getTypeId(), value.getAs<capnp::AnyStruct>());
  if (!type.isList()) return false;
  const auto element = type.getList().getElementType();
  if (element.isStruct()) {
    for (const auto item : value.getAs<capnp::AnyList>().as<capnp::List<capnp::AnyStruct>>()) {
      if (holdsBulk(schemas, element.getStruct().getTypeId(), item)) return true;
    }
  } else if (element.isList()) {
    for (const auto item : value.getAs<capnp::AnyList>().as<capnp::List<capnp::AnyPointer>>()) {
      if (holdsBulk(schemas, element, item)) return true;
    }
  }
  return false;
}

/// A slot means something only within one message, so none can be written into a schema.
void checkValue(const SchemaSet& schemas, capnp::schema::Type::Reader type,
                capnp::schema::Value::Reader value, const std::string& place) {
  if (!value.isStruct() && !value.isList()) return;
  if (holdsBulk(schemas, type, value.isStruct() ? value.getStruct() : value.getList())) {
    throw SchemaError(place, "an Errand.Bulk cannot have a default or constant value; attach() gives it one");
  }
}

void checkFields(const SchemaSet& schemas, uint64_t typeId, const std::string& place) {
  for (const auto field : schemas[typeId].getStruct().getFields()) {
    const std::string fieldPlace = place + "." + field.getName().cStr();
    if (field.isGroup()) {
      checkFields(schemas, field.getGroup().getTypeId(), fieldPlace);
    } else {
      checkValue(schemas, field.getSlot().getType(), field.getSlot().getDefaultValue(), fieldPlace);
    }
  }
}

}  // namespace

std::vector<CallPolicy> policiesOf(SchemaNode interface) {
  const CallPolicy shared = readPolicy(interface.getAnnotations(), placeOf(interface));
  std::vector<CallPolicy> policies;
  for (const Method method : interface.getInterface().getMethods()) {
    const std::string place = placeOf(interface, method.getName());
    CallPolicy policy = readPolicy(method.getAnnotations(), place);
    if (policy.idempotent && method.getResultStructType() == kStreamResultId) {
      throw SchemaError(place, "$Errand.idempotent cannot apply to a stream, whose calls are never retried");
    }
    policy.idempotent |= shared.idempotent;
    policy.reentrant |= shared.reentrant;
    if (policy.timeout == Duration::zero()) policy.timeout = shared.timeout;
    if (policy.reentrant && method.getResultStructType() == kStreamResultId) {
      throw SchemaError(place,
                        std::string("$Errand.reentrant cannot apply to a stream, whose calls run in order") +
                            (shared.reentrant ? "; move it from the interface to the other methods" : ""));
    }
    policies.push_back(policy);
  }
  return policies;
}

void checkBulk(const SchemaSet& schemas, SchemaNode node) {
  if (node.isStruct()) checkFields(schemas, node.getId(), placeOf(node));
  if (node.isConst())
    checkValue(schemas, node.getConst().getType(), node.getConst().getValue(), placeOf(node));
  if (!node.isInterface()) return;
  for (const Method method : node.getInterface().getMethods()) {
    const std::string place = placeOf(node, method.getName());
    for (const uint64_t typeId : {method.getParamStructType(), method.getResultStructType()}) {
      if (typeId == kBulkId) {
        throw SchemaError(place, "Errand.Bulk must be the type of a field, as in (data :Errand.Bulk)");
      }
      checkFields(schemas, typeId, place);
    }
  }
}

}  // namespace errand::detail::idl
