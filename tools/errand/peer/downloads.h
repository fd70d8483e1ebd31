#pragma once

#include <errand/rpc/dynamic.h>

#include <map>
#include <optional>
#include <string>

#include "files.h"

namespace errand::cli {

/// The fields of a call's results that go to files.
class Downloads {
 public:
  void add(const std::string& path, const std::string& file);
  /// Takes an Errand.Bulk or a Data. Returns its size if the bytes are not to be shown.
  std::optional<uint64_t> take(const DynamicReply& reply, const std::string& path,
                               const capnp::DynamicValue::Reader& value);
  /// No file changes unless every field has arrived.
  void save(Node& node);

 private:
  struct Download {
    OutputFile file;
    std::optional<IncomingBulk> bulk{};
    std::optional<SharedBuffer> bytes{};
  };
  std::map<std::string, Download> byPath_;
};

}  // namespace errand::cli
