#pragma once

#include <errand/rpc/node.h>

#include <capnp/dynamic.h>

#include "files.h"
#include "json/writer.h"

namespace errand::cli {

/// The fields of a call's results that go to files.
class Downloads {
 public:
  void add(const std::string& path, const std::string& file);
  /// Takes an Errand.Bulk or a Data. If that is not to be shown, writes its size instead and returns true.
  bool note(detail::Operation& call, const std::string& path, const capnp::DynamicValue::Reader& value,
            JsonWriter& json);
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
