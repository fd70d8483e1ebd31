#include "json/results.h"

#include <errand/rpc/ref.h>
#include <errand/transport/base/text.h>

#include <capnp/compat/json.h>
#include <capnp/serialize.h>
#include <kj/encoding.h>

#include <algorithm>
#include <cmath>

namespace errand::cli {
namespace {

std::string_view viewOf(kj::ArrayPtr<const kj::byte> bytes) {
  return {bytes.asChars().begin(), bytes.size()};
}

bool isPlainText(std::string_view text) {
  std::string flat(text);
  std::replace_if(
      flat.begin(), flat.end(), [](char c) { return c == '\n' || c == '\r' || c == '\t'; }, ' ');
  return detail::printable(flat, flat.size()) == flat;
}

class ResultsWriter {
 public:
  ResultsWriter(JsonWriter& json, const ResultsFormat& format) : json_(json), format_(format) {}

  void writeStruct(const capnp::DynamicStruct::Reader& value, const std::string& path) {
    json_.open('{');
    KJ_IF_MAYBE (chosen, value.which()) {
      // That it is the one says something, even with no value.
      if (!value.has(*chosen)) json_.key(chosen->getProto().getName().cStr()).raw("null");
    }
    for (const auto field : value.getSchema().getFields()) {
      const std::string name = field.getProto().getName();
      const std::string at = childPath(path, name);
      const capnp::Type type = format_.types != nullptr ? format_.types->of(field, at) : checkedType(field);
      if (!value.has(field)) continue;
      json_.key(name);
      const auto held = value.get(field);
      write(field.getType().isAnyPointer() ? readAs(held.as<capnp::AnyPointer>(), type) : held, type, at);
    }
    json_.close('}');
  }

 private:
  void write(const capnp::DynamicValue::Reader& value, capnp::Type type, const std::string& path) {
    if ((isBulk(type) || type.isData()) && format_.writeBytes && format_.writeBytes(path, value)) return;
    switch (value.getType()) {
      case capnp::DynamicValue::STRUCT:
        return writeStruct(value.as<capnp::DynamicStruct>(), path);
      case capnp::DynamicValue::LIST:
        return writeList(value.as<capnp::DynamicList>(), path);
      case capnp::DynamicValue::DATA:
        return writeData(value.as<capnp::Data>());
      case capnp::DynamicValue::CAPABILITY:
        return writeReference(value.as<capnp::DynamicCapability>());
      case capnp::DynamicValue::ANY_POINTER:
        return writeUntyped(value.as<capnp::AnyPointer>());
      case capnp::DynamicValue::TEXT:
        json_.string(viewOf(value.as<capnp::Text>().asBytes()));
        return;
      default:
        // The codec would show a Float32 with the digits of a Float64.
        const bool direct = (format_.wideNumbers && (type.isInt64() || type.isUInt64())) ||
                            (type.isFloat32() && std::isfinite(value.as<double>()));
        json_.raw((!direct            ? codec_.encode(value, type)
                   : type.isFloat32() ? kj::str(value.as<float>())
                                      : kj::str(value))
                      .cStr());
    }
  }

  void writeList(const capnp::DynamicList::Reader& list, const std::string& path) {
    const capnp::Type element = list.getSchema().getElementType();
    json_.open('[');
    for (unsigned i = 0; i < list.size(); ++i) write(list[i], element, childPath(path, std::to_string(i)));
    json_.close(']');
  }

  void writeData(capnp::Data::Reader data) {
    if (format_.dataAsText && isPlainText(viewOf(data))) {
      json_.string(viewOf(data));
      return;
    }
    std::string bytes;
    for (const kj::byte byte : data) bytes.append(bytes.empty() ? "" : ",").append(std::to_string(byte));
    json_.raw("[" + bytes + "]");
  }

  void writeReference(capnp::Capability::Client client) {
    const AnyRef ref = detail::RefAccess::fromClient(kj::mv(client));
    ref ? json_.string(ref.toString()) : json_.raw("null");
  }

  void writeUntyped(capnp::AnyPointer::Reader pointer) {
    if (pointer.isCapability()) return writeReference(pointer.getAs<capnp::Capability>());
    if (pointer.isList() && pointer.getAs<capnp::AnyList>().getElementSize() == capnp::ElementSize::BYTE) {
      const std::string_view bytes = viewOf(pointer.getAs<capnp::Data>());
      if (bytes.ends_with('\0') && isPlainText(bytes.substr(0, bytes.size() - 1))) {
        json_.string(bytes.substr(0, bytes.size() - 1));
        return;
      }
    }
    capnp::MallocMessageBuilder message;
    message.getRoot<capnp::AnyPointer>().set(pointer);
    const auto flat = capnp::messageToFlatArray(message);
    json_.open('{').key("$capnp").string(kj::encodeBase64(flat.asBytes()).cStr()).close('}');
  }

  JsonWriter& json_;
  const ResultsFormat& format_;
  const capnp::JsonCodec codec_;
};

}  // namespace

void writeResults(JsonWriter& json, const capnp::DynamicStruct::Reader& results,
                  const ResultsFormat& format) {
  ResultsWriter(json, format).writeStruct(results, "");
}

}  // namespace errand::cli
