// `errand list` and `errand describe`.
#include <errand/transport/base/text.h>

#include <cstdio>

#include "json/writer.h"
#include "peer/reflector.h"
#include "schema/source.h"

namespace errand::cli {
namespace {

void writeFieldList(JsonWriter& json, const PeerSchema& schema, capnp::StructSchema type) {
  json.open('[');
  for (const auto field : type.getFields()) {
    json.open('{').key("name").string(field.getProto().getName().cStr());
    json.key("type")
        .string(field.getProto().isGroup() ? "group" : schema.typeName(field.getType()))
        .close('}');
  }
  json.close(']');
}

void writeInterface(JsonWriter& json, const PeerSchema& schema) {
  json.key("interface").string(schema.typeName(schema.interface()));
  json.key("id").string("0x" + detail::formatHex(schema.interface().getProto().getId()));
  json.key("methods").open('[');
  for (const PeerMethod& method : schema.methods()) {
    json.open('{').key("name").string(method.name);
    json.key("streaming").raw(method.schema.isStreaming() ? "true" : "false");
    writeFieldList(json.key("params"), schema, method.schema.getParamType());
    writeFieldList(json.key("results"), schema, method.schema.getResultType());
    json.close('}');
  }
  json.close(']');
}

void printActor(const std::string& name, const PeerSchema* schema) {
  printf("%s: %s\n", name.c_str(),
         schema != nullptr ? schema->typeName(schema->interface()).c_str() : "(unavailable)");
  if (schema == nullptr) return;
  for (const PeerMethod& method : schema->methods())
    printf("  %s %s\n", method.name.c_str(), schema->signature(method).c_str());
}

}  // namespace

void list(const PeerArguments& arguments) {
  Client client(arguments);
  const Reflector reflector(client.service<builtin::Reflection>(arguments.target, detail::kReflectionName));
  const auto actors = reflector.list();
  if (actors.empty() && !arguments.json) fputs("errand: the node has published no actors\n", stderr);

  std::map<uint64_t, std::unique_ptr<PeerSchema>> schemas;
  JsonWriter json;
  json.open('{').key("actors").open('[');
  for (const auto& [name, interfaceId] : actors) {
    auto& schema = schemas[interfaceId];
    // Actors of one generic interface may differ in its arguments.
    if (!schema || interfaceId == 0 || schema->interface().getProto().getIsGeneric())
      schema = reflector.tryDescribe(name);
    if (!arguments.json) {
      printActor(name, schema.get());
      continue;
    }
    json.open('{').key("name").string(name);
    if (schema) writeInterface(json, *schema);
    json.close('}');
  }
  if (arguments.json) json.close(']').close('}').print();
}

void describe(const PeerArguments& arguments) {
  Client client(arguments);
  const auto schema = Reflector::schemaOf(connectAny(client.node, arguments.target));
  const std::string source = toSource(*schema);
  if (!arguments.json) {
    fputs(source.c_str(), stdout);
    return;
  }
  JsonWriter json;
  writeInterface(json.open('{'), *schema);
  json.key("schema").string(source).close('}').print();
}

}  // namespace errand::cli
