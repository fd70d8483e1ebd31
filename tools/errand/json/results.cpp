#include "json/results.h"

#include <errand/rpc/dynamic.h>

#include <capnp/serialize.h>
#include <kj/encoding.h>

#include <cmath>

#include "schema/types.h"
#include "text.h"

namespace errand::cli {
namespace {

class ResultsReader {
 public:
  explicit ResultsReader(const ResultsFormat& format) : format_(format) {}

  Json readStruct(const capnp::DynamicStruct::Reader& value, const std::string& path) {
    Json::object_t members;
    // Growing would copy the members that are there.
    members.reserve(value.getSchema().getFields().size());
    spend(members.capacity() * sizeof(Json::object_t::value_type));
    KJ_IF_MAYBE (chosen, value.which()) {
      // Which member is set matters even if it has no value.
      if (!value.has(*chosen)) members.emplace_back(chosen->getProto().getName().cStr(), nullptr);
    }
    for (const auto field : value.getSchema().getFields()) {
      if (!value.has(field)) continue;
      const std::string name = field.getProto().getName();
      const std::string at = childPath(path, name);
      const capnp::Type type = format_.types != nullptr ? format_.types->of(field, at) : field.getType();
      const auto held = value.get(field);
      spend(name.size());
      members.emplace_back(
          name,
          read(field.getType().isAnyPointer() ? readAs(held.as<capnp::AnyPointer>(), type) : held, type, at));
    }
    return members;
  }

 private:
  /// A small message can stand for a great many values, such as in a list of empty structs.
  void spend(size_t sizeBytes) {
    constexpr size_t kMaxBytes = size_t{2} << 30;
    if ((spentBytes_ += sizeBytes) <= kMaxBytes) return;
    throw Exception(ErrorCode::TooLarge, concat("the results need more than ", formatBytes(kMaxBytes),
                                                " as JSON; use --out for large Data"));
  }

  Json read(const capnp::DynamicValue::Reader& value, capnp::Type type, const std::string& path) {
    if ((isBulk(type) || type.isData()) && format_.takeBytes) {
      if (const auto sizeBytes = format_.takeBytes(path, value)) return {{"bytes", *sizeBytes}};
    }
    const bool quoted = !format_.wideNumbers && (type.isInt64() || type.isUInt64());
    switch (value.getType()) {
      case capnp::DynamicValue::STRUCT:
        return readStruct(value.as<capnp::DynamicStruct>(), path);
      case capnp::DynamicValue::LIST:
        return readList(value.as<capnp::DynamicList>(), path);
      case capnp::DynamicValue::DATA:
        return readData(value.as<capnp::Data>());
      case capnp::DynamicValue::CAPABILITY:
        return readReference(value.as<capnp::DynamicCapability>());
      case capnp::DynamicValue::ANY_POINTER:
        return readUntyped(value.as<capnp::AnyPointer>());
      case capnp::DynamicValue::TEXT:
        return text(asText(asBytes(capnp::Data::Reader(value.as<capnp::Text>().asBytes()))));
      case capnp::DynamicValue::ENUM:
        KJ_IF_MAYBE (known, value.as<capnp::DynamicEnum>().getEnumerant())
          return text(known->getProto().getName().cStr());
        return value.as<capnp::DynamicEnum>().getRaw();
      case capnp::DynamicValue::BOOL:
        return value.as<bool>();
      case capnp::DynamicValue::INT:
        return quoted ? text(kj::str(value).cStr()) : Json(value.as<int64_t>());
      case capnp::DynamicValue::UINT:
        return quoted ? text(kj::str(value).cStr()) : Json(value.as<uint64_t>());
      case capnp::DynamicValue::FLOAT:
        return readFloat(value.as<double>(), type);
      default:
        return nullptr;
    }
  }

  Json text(std::string_view bytes) {
    spend(sizeof(std::string) + bytes.size());
    return bytes;
  }

  Json readFloat(double number, capnp::Type type) {
    if (std::isnan(number)) return text("NaN");
    if (std::isinf(number)) return text(number > 0 ? "Infinity" : "-Infinity");
    // By way of its own digits, or the Float32 0.1 would read 0.10000000149011612.
    return type.isFloat32() ? kj::str(static_cast<float>(number)).parseAs<double>() : number;
  }

  Json readList(const capnp::DynamicList::Reader& list, const std::string& path) {
    const capnp::Type element = list.getSchema().getElementType();
    spend(sizeof(Json::array_t) + list.size() * sizeof(Json));
    Json::array_t items;
    items.reserve(list.size());
    for (unsigned i = 0; i < list.size(); ++i)
      items.push_back(read(list[i], element, childPath(path, std::to_string(i))));
    return items;
  }

  Json readData(capnp::Data::Reader data) {
    if (format_.dataAsText && isPlainText(asText(asBytes(data)))) return text(asText(asBytes(data)));
    spend(sizeof(Json::array_t) + data.size() * sizeof(Json));
    return Json::array_t(data.begin(), data.end());
  }

  Json readReference(capnp::Capability::Client client) {
    const Ref<AnyInterface> ref(kj::mv(client));
    return ref ? text(ref.toString()) : nullptr;
  }

  Json readUntyped(capnp::AnyPointer::Reader pointer) {
    if (pointer.isCapability()) return readReference(pointer.getAs<capnp::Capability>());
    if (pointer.isList() && pointer.getAs<capnp::AnyList>().getElementSize() == capnp::ElementSize::BYTE) {
      const std::string_view bytes = asText(asBytes(pointer.getAs<capnp::Data>()));
      if (bytes.ends_with('\0') && isPlainText(bytes.substr(0, bytes.size() - 1)))
        return text(bytes.substr(0, bytes.size() - 1));
    }
    capnp::MallocMessageBuilder message;
    message.getRoot<capnp::AnyPointer>().set(pointer);
    return {{"$capnp", text(kj::encodeBase64(capnp::messageToFlatArray(message).asBytes()).cStr())}};
  }

  const ResultsFormat& format_;
  size_t spentBytes_ = 0;
};

}  // namespace

Json resultsToJson(const capnp::DynamicStruct::Reader& results, const ResultsFormat& format) {
  return ResultsReader(format).readStruct(results, "");
}

}  // namespace errand::cli
