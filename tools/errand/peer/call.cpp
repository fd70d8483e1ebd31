#include <errand/transport/base/text.h>

#include "json/params.h"
#include "json/parse.h"
#include "json/results.h"
#include "peer/downloads.h"
#include "peer/progress.h"
#include "peer/reflector.h"

namespace errand::cli {
namespace {

/// Passes each FIELD=VALUE to `take`, and names the flag in any error.
template <class Take>
void forEach(std::string_view flag, const Assignments& assignments, Take take) {
  try {
    for (const auto& [path, value] : assignments) take(path, value);
  } catch (const Exception& exception) {
    throw Exception(exception.error().withContext(flag));
  }
}

void readJson(const CallArguments& arguments, capnp::json::Value::Builder to) {
  const std::string& given = arguments.params;
  const bool fromFile = given == "-" || given.starts_with('@');
  const std::string path = given.starts_with('@') ? given.substr(1) : given;
  int stdinReaders = fromFile && path == "-" ? 1 : 0;
  for (const auto& [field, file] : arguments.inputs) stdinReaders += file == "-" ? 1 : 0;
  if (stdinReaders > 1) throw Exception(ErrorCode::InvalidArgument, "stdin can be read only once");
  if (!fromFile) return parseJson(given, "the parameters", to);
  parseJson(detail::asText(readFile(path).bytes()), path == "-" ? "stdin" : path, to);
}

void showResults(Node& node, const CallArguments& arguments, detail::Operation& call, const FieldTypes& types,
                 Downloads& downloads) {
  JsonWriter json(arguments.json ? JsonWriter::Style::OneLine : JsonWriter::Style::Indented);
  const auto writeBytes = [&](const std::string& path, const capnp::DynamicValue::Reader& value) {
    return downloads.note(call, path, value, json);
  };
  writeResults(json, capnp::AnyStruct::Reader(detail::resultsOf(call)).as<capnp::DynamicStruct>(types.root),
               {.dataAsText = !arguments.json, .types = &types, .writeBytes = writeBytes});
  try {
    downloads.save(node);
  } catch (const Exception&) {
    // The call has run, and its other results may say why.
    json.print();
    throw;
  }
  json.print();
}

}  // namespace

void call(const CallArguments& arguments) {
  capnp::MallocMessageBuilder json;
  readJson(arguments, json.initRoot<capnp::json::Value>());

  // The node refers to these until it is gone.
  std::unique_ptr<PeerSchema> schema;
  std::string interfaceName;
  detail::MethodInfo info{};
  Client client(arguments);

  const AnyRef actor = connectAny(client.node, arguments.target);
  schema = Reflector::schemaOf(actor);
  const PeerMethod& method = schema->findMethod(arguments.method);
  interfaceName = schema->typeName(method.schema.getContainingInterface());
  info = {.interfaceId = method.schema.getContainingInterface().getProto().getId(),
          .index = method.schema.getOrdinal(),
          .interfaceName = interfaceName,
          .name = method.schema.getProto().getName().cStr(),
          .timeout = arguments.timeout > Duration(0) ? arguments.timeout : method.timeout()};

  FieldTypes params(*schema, method.schema.getParamType());
  FieldTypes results(*schema, method.schema.getResultType());
  forEach("--type", arguments.types,
          [&](const auto& path, const auto& type) { params.assume(path, schema->parseType(type)); });
  forEach("--result-type", arguments.resultTypes,
          [&](const auto& path, const auto& type) { results.assume(path, schema->parseType(type)); });
  Downloads downloads;
  forEach("--out", arguments.outputs, [&](const auto& path, const auto& file) {
    results.requireBytesAt(path);
    downloads.add(path, file);
  });
  std::map<std::string, SharedBuffer> uploads;
  uint64_t uploadBytes = 0;
  forEach("--in", arguments.inputs, [&](const auto& path, const auto& file) {
    params.requireBytesAt(path);
    uploadBytes += (uploads[path] = readFile(file)).size();
  });

  detail::Draft draft(actor, info);
  writeParams(client.node, params, json.getRoot<capnp::json::Value>(), std::move(uploads), draft);
  // One call of a streaming method is an ordinary call with no results.
  const auto sent = draft.send(detail::CallKind::Plain);
  ProgressBar(client.node, "sending", uploadBytes).await(Pending<void>(*sent)).value();
  try {
    showResults(client.node, arguments, *sent, results, downloads);
  } catch (...) {
    throw Exception(detail::describeException()
                        .withContext("after the call succeeded")
                        .withDelivery(Delivery::Delivered));
  }
}

}  // namespace errand::cli
