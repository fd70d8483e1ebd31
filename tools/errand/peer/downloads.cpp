#include "peer/downloads.h"

#include <errand/transport/base/text.h>

#include "peer/progress.h"

namespace errand::cli {

using detail::concat;

void Downloads::add(const std::string& path, const std::string& file) {
  if (file == "-")
    throw Exception(ErrorCode::InvalidArgument, "stdout is for the results; name a file or a pipe");
  const OutputFile output(file);
  for (const auto& [other, download] : byPath_) {
    if (!output.target().empty() && output.target() == download.file.target())
      throw Exception(ErrorCode::InvalidArgument, concat(other, " and ", path, " would both go to ", file));
  }
  byPath_.emplace(path, Download{output});
}

bool Downloads::note(detail::Operation& call, const std::string& path,
                     const capnp::DynamicValue::Reader& value, JsonWriter& json) {
  const auto found = byPath_.find(path);
  Download* download = found != byPath_.end() ? &found->second : nullptr;
  uint64_t sizeBytes = 0;
  if (value.getType() == capnp::DynamicValue::DATA) {
    if (download == nullptr) return false;
    const auto data = value.as<capnp::Data>();
    download->bytes.emplace(asBytes(data), nullptr);
    sizeBytes = data.size();
  } else {
    const auto field = value.as<capnp::DynamicStruct>();
    const detail::BulkName name{field.get("slot").as<uint32_t>(), field.get("message").as<uint64_t>()};
    IncomingBulk bulk = detail::takeResultBulk(call, name);
    sizeBytes = bulk.size();
    if (download != nullptr && name.slot != 0) download->bulk = std::move(bulk);
  }
  json.open('{').key("bytes").raw(std::to_string(sizeBytes)).close('}');
  return true;
}

void Downloads::save(Node& node) {
  for (auto& [path, download] : byPath_) {
    if (download.bulk) {
      download.bytes = ProgressBar(node, "receiving " + path, download.bulk->size())
                           .await(download.bulk->borrow())
                           .value();
    } else if (!download.bytes) {
      throw Exception(ErrorCode::Failed, concat("the results have no ", path, ", so ", download.file.path(),
                                                " was not written"));
    }
  }
  for (const auto& [path, download] : byPath_) download.file.write(download.bytes->bytes());
}

}  // namespace errand::cli
