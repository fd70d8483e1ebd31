#include <map>

#include "json/params.h"
#include "json/results.h"
#include "peer/client.h"
#include "peer/downloads.h"
#include "peer/local_schema.h"
#include "peer/progress.h"
#include "text.h"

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

Json readJson(const CallArguments& arguments) {
  const std::string& given = arguments.params;
  const bool fromFile = given == "-" || given.starts_with('@');
  const std::string path = given.starts_with('@') ? given.substr(1) : given;
  int stdinReaders = fromFile && path == "-" ? 1 : 0;
  for (const auto& [field, file] : arguments.inputs) stdinReaders += file == "-" ? 1 : 0;
  if (stdinReaders > 1) throw Exception(ErrorCode::InvalidArgument, "stdin can be read only once");
  if (!fromFile) return parseJson(given, "the parameters");
  return parseJson(asText(readFile(path).bytes()), path == "-" ? "stdin" : path);
}

DynamicRef findActor(Node& node, const CallArguments& arguments) {
  if (!arguments.schema.empty()) {
    DynamicInterface interface = localInterface(arguments);
    return {node.connect<AnyInterface>(arguments.target), std::move(interface)};
  }
  return reflect(node, arguments.target).wait().value();
}

void showResults(Node& node, const CallArguments& arguments, const DynamicReply& reply,
                 const FieldTypes& types, Downloads& downloads) {
  const auto takeBytes = [&](const std::string& path, const capnp::DynamicValue::Reader& value) {
    return downloads.take(reply, path, value);
  };
  const Json json =
      resultsToJson(reply, {.dataAsText = !arguments.json, .types = &types, .takeBytes = takeBytes});
  const JsonStyle style = arguments.json ? JsonStyle::OneLine : JsonStyle::Indented;
  try {
    downloads.save(node);
  } catch (const Exception&) {
    // The call has run, and its other results may say why.
    printJson(json, style);
    throw;
  }
  printJson(json, style);
}

}  // namespace

void call(const CallArguments& arguments) {
  const Json json = readJson(arguments);
  Client client(arguments, !arguments.schema.empty());
  const DynamicRef actor = findActor(client.node, arguments);
  const DynamicMethod method = actor.interface().method(
      arguments.schema.empty() ? arguments.method : arguments.method.substr(arguments.method.rfind('.') + 1));
  const DynamicSchema& schema = method.schema();

  FieldTypes params(schema, method.type().getParamType());
  FieldTypes results(schema, method.type().getResultType());
  forEach("--type", arguments.types,
          [&](const auto& path, const auto& type) { params.assume(path, schema.type(type)); });
  forEach("--result-type", arguments.resultTypes,
          [&](const auto& path, const auto& type) { results.assume(path, schema.type(type)); });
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

  DynamicRequest request(actor, method);
  if (arguments.timeout > Duration(0)) request.timeout(arguments.timeout);
  writeParams(client.node, params, json, std::move(uploads), request);
  const DynamicReply reply = ProgressBar(client.node, "sending", uploadBytes).await(request.send()).value();
  try {
    showResults(client.node, arguments, reply, results, downloads);
  } catch (...) {
    throw Exception(currentError().withContext("after the call succeeded").withDelivery(Delivery::Delivered));
  }
}

}  // namespace errand::cli
