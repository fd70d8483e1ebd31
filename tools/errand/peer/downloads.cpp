#include "peer/downloads.h"

#include "peer/progress.h"
#include "text.h"

namespace errand::cli {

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

std::optional<uint64_t> Downloads::take(const DynamicReply& reply, const std::string& path,
                                        const capnp::DynamicValue::Reader& value) {
  const auto found = byPath_.find(path);
  Download* download = found != byPath_.end() ? &found->second : nullptr;
  if (value.getType() == capnp::DynamicValue::DATA) {
    if (download == nullptr) return std::nullopt;
    return download->bytes.emplace(asBytes(value.as<capnp::Data>()), nullptr).size();
  }
  IncomingBulk bulk = reply.bulk(value);
  const uint64_t sizeBytes = bulk.size();
  // An element of a list is never null, so only its slot says whether it was set.
  const bool attached = value.as<capnp::DynamicStruct>().get("slot").as<uint32_t>() != 0;
  if (download != nullptr && attached) download->bulk = std::move(bulk);
  return sizeBytes;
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
