#include <errand/rpc/http/json.h>

#include <errand/transport/base/text.h>

#include <capnp/compat/json.h>

#include <charconv>
#include <cmath>

namespace errand::detail {

Result<JsonView> JsonView::parse(std::string_view text) {
  JsonView root;
  root.message_ = std::make_shared<capnp::MallocMessageBuilder>();
  try {
    auto value = root.message_->initRoot<capnp::json::Value>();
    capnp::JsonCodec().decodeRaw({text.data(), text.size()}, value);
    root.value_ = value.asReader();
    return root;
  } catch (const kj::Exception&) {
    return Error(ErrorCode::Protocol, concat("expected JSON, got \"", printable(text, 200), "\""));
  }
}

JsonView JsonView::operator[](std::string_view name) const {
  JsonView found;
  if (!value_.isObject()) return found;
  found.message_ = message_;
  for (const auto field : value_.getObject()) {
    if (std::string_view(field.getName().begin(), field.getName().size()) == name)
      found.value_ = field.getValue();
  }
  return found;
}

std::vector<JsonView> JsonView::items() const {
  std::vector<JsonView> all;
  if (!value_.isArray()) return all;
  for (const auto item : value_.getArray()) all.emplace_back(*this).value_ = item;
  return all;
}

std::string JsonView::text() const {
  return value_.isString() ? std::string(value_.getString().begin(), value_.getString().size()) : "";
}

int64_t JsonView::integer() const {
  if (value_.isNumber())
    return std::abs(value_.getNumber()) < 0x1p53 ? static_cast<int64_t>(value_.getNumber()) : 0;
  const std::string digits = text();
  int64_t number = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return number;
}

std::string jsonString(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : printable(text, 4 * text.size())) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + '"';
}

}  // namespace errand::detail
