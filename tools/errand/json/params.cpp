#include "json/params.h"

#include <capnp/serialize.h>
#include <kj/encoding.h>

#include <cmath>

#include "text.h"

namespace errand::cli {
namespace {

class ParamsWriter {
 public:
  using Value = capnp::Orphan<capnp::DynamicValue>;

  ParamsWriter(Node& node, const FieldTypes& types, std::map<std::string, SharedBuffer> files,
               DynamicRequest& request)
      : node_(node),
        types_(types),
        files_(std::move(files)),
        request_(request),
        orphanage_(capnp::Orphanage::getForMessageContaining(capnp::DynamicStruct::Builder(request))) {}

  void write(const Json& json) {
    if (!json.is_object()) refuse("the parameters", "expected a JSON object");
    fill(request_, json, "");
    if (!files_.empty())
      refuse(files_.begin()->first, "the JSON has no such list element; write null in its place");
  }

 private:
  [[noreturn]] static void refuse(const std::string& path, const std::string& problem) {
    throw Exception(ErrorCode::InvalidArgument, concat(path, ": ", problem));
  }

  [[noreturn]] void mismatch(const Json& json, capnp::Type type, const std::string& path) const {
    refuse(path, concat("expected ", types_.schema.typeName(type), ", got ", printable(json.dump(), 60)));
  }

  static const std::string& stringOf(const Json& json) { return json.get_ref<const std::string&>(); }
  static capnp::Text::Reader textOf(const Json& json) {
    return {stringOf(json).c_str(), stringOf(json).size()};
  }

  bool leadsToFile(const std::string& path) const {
    const auto next = files_.lower_bound(path);
    return next != files_.end() && (next->first == path || next->first.starts_with(path + "."));
  }

  void fill(capnp::DynamicStruct::Builder to, const Json& json, const std::string& path) {
    std::string chosen;
    const auto take = [&](capnp::StructSchema::Field field, const Json& value) {
      const std::string at = childPath(path, field.getProto().getName());
      if (field.getProto().getDiscriminantValue() != capnp::schema::Field::NO_DISCRIMINANT) {
        if (!chosen.empty()) refuse(at, concat("it is in a union with ", chosen, ", so give only one"));
        chosen = at;
      }
      set(to, field, value, at);
    };
    for (const auto& member : json.items())
      take(findField(to.getSchema(), member.key(), path), member.value());
    if (files_.empty()) return;
    for (const auto field : to.getSchema().getFields()) {
      const std::string name = field.getProto().getName();
      if (!json.contains(name) && leadsToFile(childPath(path, name))) take(field, nullptr);
    }
  }

  void set(capnp::DynamicStruct::Builder to, capnp::StructSchema::Field field, const Json& json,
           const std::string& path) {
    const capnp::Type type = types_.of(field, path);
    if (field.getProto().isGroup()) {
      if (!json.is_object() && !json.is_null()) mismatch(json, type, path);
      return fill(to.init(field).as<capnp::DynamicStruct>(), json, path);
    }
    if (json.is_null() && isPointer(type) && !leadsToFile(path)) return to.clear(field);
    try {
      to.adopt(field, convert(json, type, path));
    } catch (const kj::Exception&) {
      mismatch(json, type, path);
    }
  }

  Value convert(const Json& json, capnp::Type type, const std::string& path) {
    if (isBulk(type)) return orphanage_.newOrphanCopy(request_.attach(bytes(json, path)));
    if (type.isData()) {
      const SharedBuffer data = bytes(json, path);
      if (data.size() >= 1U << 29) refuse(path, "Data holds less than 512 MiB");
      return orphanage_.newOrphanCopy(asData(data.bytes()));
    }
    if (type.isStruct() && (json.is_object() || json.is_null())) {
      auto orphan = orphanage_.newOrphan(type.asStruct());
      fill(orphan.get(), json, path);
      return orphan;
    }
    if (type.isList() && (json.is_array() || json.is_null())) return list(json, type.asList(), path);
    if (type.isInterface() && json.is_string()) return reference(json, type.asInterface(), path);
    if (type.isAnyPointer()) return untyped(json, type, path);
    if (type.isText() && json.is_string()) return orphanage_.newOrphanCopy(textOf(json));
    if (type.isVoid() && json.is_null()) return capnp::VOID;
    if (type.isBool() && json.is_boolean()) return json.get<bool>();
    if (isPointer(type) || type.isVoid() || type.isBool() || !(json.is_number() || json.is_string()))
      mismatch(json, type, path);
    if (type.isFloat32() || type.isFloat64()) return floatingPoint(json, type, path);
    if (!type.isEnum()) return integer(json, type, path);
    if (json.is_string()) return capnp::DynamicEnum(findEnumerant(type.asEnum(), stringOf(json), path));
    return capnp::DynamicEnum(type.asEnum(), integer(json, type, path).getReader().as<uint16_t>());
  }

  Value list(const Json& json, capnp::ListSchema type, const std::string& path) {
    const capnp::Type element = type.getElementType();
    auto orphan = orphanage_.newOrphan(type, json.size());
    for (unsigned i = 0; i < json.size(); ++i) {
      const std::string at = childPath(path, std::to_string(i));
      if (json[i].is_null() && isPointer(element) && !leadsToFile(at)) continue;
      try {
        orphan.get().adopt(i, convert(json[i], element, at));
      } catch (const kj::Exception&) {
        mismatch(json[i], element, at);
      }
    }
    return orphan;
  }

  SharedBuffer bytes(const Json& json, const std::string& path) {
    if (auto file = files_.extract(path)) {
      if (!json.is_null()) refuse(path, "it is given both in the JSON and by --in");
      return std::move(file.mapped());
    }
    const auto held = std::make_shared<std::string>();
    if (json.is_string()) {
      *held = stringOf(json);
    } else if (json.is_array()) {
      for (const Json& item : json) {
        if (!item.is_number_unsigned() || item.get<uint64_t>() > UINT8_MAX)
          refuse(path, "expected its bytes as numbers from 0 to 255");
        held->push_back(static_cast<char>(item.get<uint8_t>()));
      }
    } else {
      refuse(path, concat("expected a string, an array of bytes or --in ", path, "=FILE"));
    }
    return {textBytes(*held), held};
  }

  Value reference(const Json& json, capnp::InterfaceSchema type, const std::string& path) {
    try {
      capnp::Capability::Client client = node_.connect<AnyInterface>(stringOf(json));
      return orphanage_.newOrphanCopy(
          capnp::DynamicValue::Reader(client.castAs<capnp::DynamicCapability>(type)));
    } catch (const Exception& exception) {
      refuse(path, exception.what());
    }
  }

  Value untyped(const Json& json, capnp::Type type, const std::string& path) {
    using Kind = capnp::schema::Type::AnyPointer::Unconstrained;
    if (json.is_string() && type.whichAnyPointerKind() == Kind::CAPABILITY) return reference(json, {}, path);
    if (json.is_string() && type.whichAnyPointerKind() != Kind::STRUCT)
      return orphanage_.newOrphanCopy(textOf(json));
    if (json.size() == 1 && json.contains("$capnp") && json.front().is_string()) {
      const auto message = kj::decodeBase64(textOf(json.front()));
      if (message.hadErrors) refuse(path, "expected base64");
      kj::ArrayInputStream stream(message);
      capnp::InputStreamMessageReader reader(stream);
      return orphanage_.newOrphanCopy(reader.getRoot<capnp::AnyPointer>());
    }
    refuse(path, concat("the schema does not say what it holds; add --type ", path, "=TYPE"));
  }

  /// Cap'n Proto throws when this is given to a field that cannot hold it exactly.
  Value integer(const Json& json, capnp::Type type, const std::string& path) const {
    if (json.is_string() && stringOf(json).find('-') != std::string::npos)
      return textOf(json).parseAs<int64_t>();
    if (json.is_string()) return textOf(json).parseAs<uint64_t>();
    if (json.is_number_unsigned()) return json.get<uint64_t>();
    if (json.is_number_integer()) return json.get<int64_t>();
    // It is written as 1e3 or 3.0, or is too long for 64 bits. From 2^53 on, it may have been rounded.
    const double number = json.get<double>();
    if (std::abs(number) >= 0x1p53 || std::trunc(number) != number) mismatch(json, type, path);
    return static_cast<int64_t>(number);
  }

  Value floatingPoint(const Json& json, capnp::Type type, const std::string& path) const {
    const double number = json.is_string() ? textOf(json).parseAs<double>() : json.get<double>();
    const bool hasDigits =
        json.is_number() || stringOf(json).find_first_of("0123456789") != std::string::npos;
    if (hasDigits && (type.isFloat32() ? std::isinf(static_cast<float>(number)) : std::isinf(number)))
      refuse(path, concat("the number is too large for ", types_.schema.typeName(type)));
    return number;
  }

  Node& node_;
  const FieldTypes& types_;
  std::map<std::string, SharedBuffer> files_;
  DynamicRequest& request_;
  const capnp::Orphanage orphanage_;
};

}  // namespace

void writeParams(Node& node, const FieldTypes& types, const Json& json,
                 std::map<std::string, SharedBuffer> files, DynamicRequest& request) {
  ParamsWriter(node, types, std::move(files), request).write(json);
}

}  // namespace errand::cli
