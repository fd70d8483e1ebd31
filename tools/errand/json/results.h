#pragma once

#include <capnp/dynamic.h>

#include <functional>
#include <optional>
#include <string>

#include "json/field_path.h"
#include "json/json.h"

namespace errand::cli {

struct ResultsFormat {
  /// Data that is plain text is written as a string, and not as an array of bytes.
  bool dataAsText = false;
  /// 64-bit integers are written as numbers, and not as strings.
  bool wideNumbers = false;
  /// Null if no field has been given a type.
  const FieldTypes* types = nullptr;
  /// Sees each Errand.Bulk and each Data. If it returns a size, that is written in place of the bytes.
  std::function<std::optional<uint64_t>(const std::string& path, const capnp::DynamicValue::Reader& value)>
      takeBytes = nullptr;
};

/// Pointer fields that are not set are left out.
Json resultsToJson(const capnp::DynamicStruct::Reader& results, const ResultsFormat& format);

}  // namespace errand::cli
