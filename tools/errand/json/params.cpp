#include "json/params.h"

#include <errand/transport/base/text.h>

#include <capnp/compat/json.h>
#include <capnp/serialize.h>
#include <kj/encoding.h>

#include <cmath>
#include <set>

#include "json/parse.h"
#include "nearest.h"
#include "peer/client.h"

namespace errand::cli {
namespace {

using detail::concat;

/// The codec converts the plain values. This walks the rest, to say where a fault is.
class ParamsWriter {
 public:
  using Json = capnp::json::Value::Reader;
  using Value = capnp::Orphan<capnp::DynamicValue>;

  ParamsWriter(Node& node, const FieldTypes& types, std::map<std::string, SharedBuffer> files,
               detail::Draft& call)
      : node_(node),
        types_(types),
        files_(std::move(files)),
        call_(call),
        root_(call.params().initAs<capnp::DynamicStruct>(types.root)),
        orphanage_(capnp::Orphanage::getForMessageContaining(root_)) {}

  void write(Json json) {
    if (!json.isObject()) refuse("the parameters", "expected a JSON object");
    fill(root_, json, "");
    if (!files_.empty())
      refuse(files_.begin()->first, "the JSON has no such list element; write null in its place");
  }

 private:
  [[noreturn]] static void refuse(const std::string& path, const std::string& problem) {
    throw Exception(ErrorCode::InvalidArgument, concat(path, ": ", problem));
  }

  [[noreturn]] void mismatch(Json json, capnp::Type type, const std::string& path) const {
    refuse(path, concat("expected ", types_.schema.typeName(type), ", got ",
                        detail::printable(codec_.encodeRaw(json).cStr(), 60)));
  }

  bool leadsToFile(const std::string& path) const {
    const auto next = files_.lower_bound(path);
    return next != files_.end() && (next->first == path || next->first.starts_with(path + "."));
  }

  void fill(capnp::DynamicStruct::Builder to, Json json, const std::string& path) {
    std::set<unsigned> given;
    std::string chosen;
    const auto take = [&](capnp::StructSchema::Field field, Json value) {
      const std::string at = childPath(path, field.getProto().getName());
      if (!given.insert(field.getIndex()).second) refuse(at, "it is given twice");
      if (field.getProto().getDiscriminantValue() != capnp::schema::Field::NO_DISCRIMINANT) {
        if (!chosen.empty()) refuse(at, concat("it is in a union with ", chosen, ", so give only one"));
        chosen = at;
      }
      set(to, field, value, at);
    };
    if (json.isObject()) {
      for (const auto member : json.getObject())
        take(findField(to.getSchema(), jsonText(member.getName()), path), member.getValue());
    }
    if (files_.empty()) return;
    for (const auto field : to.getSchema().getFields()) {
      if (!given.contains(field.getIndex()) && leadsToFile(childPath(path, field.getProto().getName())))
        take(field, {});
    }
  }

  void set(capnp::DynamicStruct::Builder to, capnp::StructSchema::Field field, Json json,
           const std::string& path) {
    const capnp::Type type = types_.of(field, path);
    if (field.getProto().isGroup()) {
      if (!json.isObject() && !json.isNull()) mismatch(json, type, path);
      return fill(to.init(field).as<capnp::DynamicStruct>(), json, path);
    }
    if (json.isNull() && isPointer(type) && !leadsToFile(path)) return to.clear(field);
    try {
      to.adopt(field, convert(json, type, path));
    } catch (const kj::Exception&) {
      mismatch(json, type, path);
    }
  }

  Value convert(Json json, capnp::Type type, const std::string& path) {
    if (isBulk(type)) {
      auto bulk = orphanage_.newOrphan(type.asStruct());
      const detail::BulkName name = call_.attach(bytes(json, path), true);
      bulk.get().set("slot", name.slot);
      bulk.get().set("message", name.message);
      return bulk;
    }
    if (type.isData()) {
      const SharedBuffer data = bytes(json, path);
      if (data.size() >= 1U << 29) refuse(path, "Data holds less than 512 MiB");
      return orphanage_.newOrphanCopy(asData(data.bytes()));
    }
    if (type.isStruct() && (json.isObject() || json.isNull())) {
      auto orphan = orphanage_.newOrphan(type.asStruct());
      fill(orphan.get(), json, path);
      return orphan;
    }
    if (type.isList() && json.isArray()) return list(json, type.asList(), path);
    if (type.isList() && json.isNull()) return orphanage_.newOrphan(type.asList(), 0);
    if (type.isInterface() && json.isString()) return reference(json, type.asInterface(), path);
    if (type.isAnyPointer()) return untyped(json, type, path);
    if (type.isText() && json.isString()) return text(json);
    if (isPointer(type) || type.isVoid() != json.isNull()) mismatch(json, type, path);
    return type.isEnum() ? enumerant(json, type.asEnum(), path) : scalar(json, type, path);
  }

  Value list(Json json, capnp::ListSchema type, const std::string& path) {
    const capnp::Type element = type.getElementType();
    auto orphan = orphanage_.newOrphan(type, json.getArray().size());
    for (unsigned i = 0; i < json.getArray().size(); ++i) {
      const Json item = json.getArray()[i];
      const std::string at = childPath(path, std::to_string(i));
      if (item.isNull() && isPointer(element) && !leadsToFile(at)) continue;
      try {
        orphan.get().adopt(i, convert(item, element, at));
      } catch (const kj::Exception&) {
        mismatch(item, element, at);
      }
    }
    return orphan;
  }

  Value text(Json json) const {
    const std::string text = jsonText(json.getString());
    return orphanage_.newOrphanCopy(capnp::Text::Reader(text.c_str(), text.size()));
  }

  SharedBuffer bytes(Json json, const std::string& path) {
    if (auto file = files_.extract(path)) {
      if (!json.isNull()) refuse(path, "it is given both in the JSON and by --in");
      return std::move(file.mapped());
    }
    const auto held = std::make_shared<std::string>();
    if (json.isString()) {
      *held = jsonText(json.getString());
    } else if (json.isArray()) {
      for (const Json item : json.getArray()) {
        if (!item.isNumber()) refuse(path, "expected its bytes as numbers from 0 to 255");
        held->push_back(static_cast<char>(capnp::DynamicValue::Reader(item.getNumber()).as<uint8_t>()));
      }
    } else {
      refuse(path, concat("expected a string, an array of bytes or --in ", path, "=FILE"));
    }
    return {detail::textBytes(*held), held};
  }

  Value reference(Json json, capnp::InterfaceSchema type, const std::string& path) {
    try {
      capnp::Capability::Client client(detail::RefAccess::toHook(connectAny(node_, json.getString().cStr())));
      return orphanage_.newOrphanCopy(
          capnp::DynamicValue::Reader(client.castAs<capnp::DynamicCapability>(type)));
    } catch (const Exception& exception) {
      refuse(path, exception.what());
    }
  }

  Value untyped(Json json, capnp::Type type, const std::string& path) {
    using Kind = capnp::schema::Type::AnyPointer::Unconstrained;
    if (json.isString() && type.whichAnyPointerKind() == Kind::CAPABILITY) return reference(json, {}, path);
    if (json.isString() && type.whichAnyPointerKind() != Kind::STRUCT) return text(json);
    if (json.isObject() && json.getObject().size() == 1 && json.getObject()[0].getName() == "$capnp" &&
        json.getObject()[0].getValue().isString()) {
      const auto message = kj::decodeBase64(json.getObject()[0].getValue().getString());
      if (message.hadErrors) refuse(path, "expected base64");
      kj::ArrayInputStream stream(message);
      capnp::InputStreamMessageReader reader(stream);
      return orphanage_.newOrphanCopy(reader.getRoot<capnp::AnyPointer>());
    }
    refuse(path, concat("the schema does not say what it holds; add --type ", path, "=TYPE"));
  }

  static Value enumerant(Json json, capnp::EnumSchema type, const std::string& path) {
    if (json.isNumber())
      return capnp::DynamicEnum(type, capnp::DynamicValue::Reader(json.getNumber()).as<uint16_t>());
    const std::string name = json.isString() ? jsonText(json.getString()) : "";
    KJ_IF_MAYBE (found, type.findEnumerantByName(name)) return capnp::DynamicEnum(*found);
    std::vector<std::string> known;
    for (const auto each : type.getEnumerants()) known.push_back(each.getProto().getName());
    refuse(path, concat("there is no enumerant \"", detail::printable(name), "\"", suggest(name, known)));
  }

  Value scalar(Json json, capnp::Type type, const std::string& path) const {
    if (json.isNumber() && (type.isInt64() || type.isUInt64()) && std::abs(json.getNumber()) >= 0x1p53)
      refuse(path, "a JSON number this large loses digits; write it in quotes");
    if (json.isNumber() &&
        (type.isFloat32() ? std::isinf(static_cast<float>(json.getNumber())) : std::isinf(json.getNumber())))
      refuse(path, concat("the number is too large for ", types_.schema.typeName(type)));
    return codec_.decode(json, type, orphanage_);
  }

  Node& node_;
  const FieldTypes& types_;
  std::map<std::string, SharedBuffer> files_;
  detail::Draft& call_;
  capnp::DynamicStruct::Builder root_;
  const capnp::Orphanage orphanage_;
  const capnp::JsonCodec codec_;
};

}  // namespace

void writeParams(Node& node, const FieldTypes& types, capnp::json::Value::Reader json,
                 std::map<std::string, SharedBuffer> files, detail::Draft& call) {
  ParamsWriter(node, types, std::move(files), call).write(json);
}

}  // namespace errand::cli
