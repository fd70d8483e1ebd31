// `errand list` and `errand describe`.
#include <capnp/stream.capnp.h>

#include <cstdio>
#include <map>
#include <optional>

#include "json/json.h"
#include "peer/client.h"
#include "schema/source.h"
#include "text.h"

namespace errand::cli {
namespace {

Json fieldsToJson(const DynamicSchema& schema, capnp::StructSchema type) {
  Json fields = Json::array();
  for (const auto field : type.getFields()) {
    fields.push_back({{"name", field.getProto().getName().cStr()},
                      {"type", field.getProto().isGroup() ? "group" : schema.typeName(field.getType())}});
  }
  return fields;
}

void addInterface(Json& to, const DynamicInterface& interface) {
  to["interface"] = interface.name();
  to["id"] = formatId(interface.type().getProto().getId());
  Json& methods = to["methods"] = Json::array();
  for (const DynamicMethod& method : interface.methods()) {
    methods.push_back({{"name", method.name()},
                       {"streaming", method.type().isStreaming()},
                       {"params", fieldsToJson(method.schema(), method.type().getParamType())},
                       {"results", fieldsToJson(method.schema(), method.type().getResultType())}});
  }
}

/// "(key :Text, value :Data)".
std::string parameterList(const DynamicSchema& schema, capnp::StructSchema type) {
  if (type.getProto().getId() == capnp::typeId<capnp::StreamResult>()) return "stream";
  if (type.getProto().getScopeId() != 0) return schema.typeName(type);
  std::string text;
  for (const auto field : type.getFields())
    text += concat(text.empty() ? "" : ", ", field.getProto().getName().cStr(), " :",
                   schema.typeName(field.getType()));
  return "(" + text + ")";
}

void printActor(const std::string& name, const std::optional<DynamicInterface>& interface) {
  printf("%s: %s\n", name.c_str(), interface ? interface->name().c_str() : "(unavailable)");
  if (!interface) return;
  for (const DynamicMethod& method : interface->methods()) {
    printf("  %s %s -> %s\n", method.name().c_str(),
           parameterList(method.schema(), method.type().getParamType()).c_str(),
           parameterList(method.schema(), method.type().getResultType()).c_str());
  }
}

/// Nothing if the actor has gone, or is being restarted.
std::optional<DynamicInterface> tryReflect(Node& node, const std::string& reference) {
  const Result<DynamicRef> actor = reflect(node, reference).wait();
  if (actor) return actor->interface();
  if (actor.error().code() == ErrorCode::NotFound || actor.error().code() == ErrorCode::Overloaded)
    return std::nullopt;
  throw Exception(actor.error());
}

}  // namespace

void list(const PeerArguments& arguments) {
  Client client(arguments);
  const auto actors = listActors(client.node, arguments.target).wait().value();
  if (actors.empty() && !arguments.json) fputs("errand: the node has published no actors\n", stderr);

  std::map<uint64_t, std::optional<DynamicInterface>> interfaces;
  Json json = {{"actors", Json::array()}};
  for (const auto& [name, interfaceId] : actors) {
    auto& interface = interfaces[interfaceId];
    // Actors of one generic interface may differ in its arguments.
    if (!interface || interfaceId == 0 || interface->type().getProto().getIsGeneric())
      interface = tryReflect(client.node, concat(arguments.target, "/", name));
    if (!arguments.json) {
      printActor(name, interface);
      continue;
    }
    Json& actor = json["actors"].emplace_back();
    actor["name"] = name;
    if (interface) addInterface(actor, *interface);
  }
  if (arguments.json) printJson(json);
}

void describe(const PeerArguments& arguments) {
  Client client(arguments);
  const DynamicInterface interface = reflect(client.node, arguments.target).wait()->interface();
  const std::string source = toSource(interface);
  if (!arguments.json) {
    fputs(source.c_str(), stdout);
    return;
  }
  Json json;
  addInterface(json, interface);
  json["schema"] = source;
  printJson(json);
}

}  // namespace errand::cli
