#pragma once

#include <functional>

#include "json/field_path.h"
#include "json/writer.h"

namespace errand::cli {

struct ResultsFormat {
  /// Data that is plain text is written as a string, and not as an array of bytes.
  bool dataAsText = false;
  /// 64-bit integers are written as numbers, and not as strings.
  bool wideNumbers = false;
  /// Null if no field has been given a type.
  const FieldTypes* types = nullptr;
  /// Sees each Errand.Bulk and each Data, and returns whether it has written it.
  std::function<bool(const std::string& path, const capnp::DynamicValue::Reader& value)> writeBytes = nullptr;
};

/// Pointer fields that are not set are left out, as Cap'n Proto's codec does.
void writeResults(JsonWriter& json, const capnp::DynamicStruct::Reader& results, const ResultsFormat& format);

}  // namespace errand::cli
