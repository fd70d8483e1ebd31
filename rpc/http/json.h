#pragma once

#include <errand/transport/base/error.h>

#include <capnp/compat/json.capnp.h>
#include <capnp/message.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace errand::detail {

/// A part of a JSON text, which Cap'n Proto's library has parsed. What is missing, or of another type than is
/// asked for, reads as empty, 0 or false.
class JsonView {
 public:
  JsonView() = default;
  static Result<JsonView> parse(std::string_view text);

  bool exists() const { return !value_.isNull(); }
  JsonView operator[](std::string_view name) const;
  std::vector<JsonView> items() const;
  std::string text() const;
  /// Also one in quotes, as Protocol Buffers write 64 bits.
  int64_t integer() const;
  bool isTrue() const { return value_.isBoolean() && value_.getBoolean(); }

 private:
  std::shared_ptr<capnp::MallocMessageBuilder> message_;
  capnp::json::Value::Reader value_;
};

/// With its quotes. Control characters and broken UTF-8 read as `printable` has them.
std::string jsonString(std::string_view text);

}  // namespace errand::detail
