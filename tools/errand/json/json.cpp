#include "json/json.h"

#include <algorithm>
#include <cstdio>
#include <optional>
#include <set>
#include <vector>

#include "text.h"

namespace errand::cli {
namespace {

/// Throws at a syntax error, and at two things that the library accepts: a name that is given twice, of which
/// it would keep one value, and nesting that would exhaust the stack of whoever walks the result.
class JsonCheck final : public Json::json_sax_t {
 public:
  bool null() override { return endValue(); }
  bool boolean(bool) override { return endValue(); }
  bool number_integer(int64_t) override { return endValue(); }
  bool number_unsigned(uint64_t) override { return endValue(); }
  bool number_float(double, const std::string&) override { return endValue(); }
  bool string(std::string&) override { return endValue(); }
  bool binary(binary_t&) override { return endValue(); }
  bool start_object(size_t) override { return enter(); }
  bool start_array(size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& name) override {
    levels_.back().name = name;
    if (levels_.back().names.insert(name).second) return true;
    std::string path;
    for (const Level& level : levels_)
      path += concat(path.empty() ? "" : ".", level.name.value_or(std::to_string(level.index)));
    throw Exception(ErrorCode::InvalidArgument, concat(path, ": it is given twice"));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    // The message starts with the library's own id for it, in brackets.
    const std::string message = error.what();
    throw Exception(ErrorCode::InvalidArgument, message.substr(message.find(' ') + 1));
  }

 private:
  struct Level {
    std::set<std::string> names;
    /// The member that is being read, in an object.
    std::optional<std::string> name;
    size_t index = 0;
  };

  bool endValue() {
    if (!levels_.empty()) ++levels_.back().index;
    return true;
  }
  bool enter() {
    constexpr size_t kMaxLevels = 512;
    if (levels_.size() == kMaxLevels)
      throw Exception(ErrorCode::InvalidArgument,
                      concat("the JSON is nested more than ", kMaxLevels, " deep"));
    levels_.emplace_back();
    return true;
  }
  bool leave() {
    levels_.pop_back();
    return endValue();
  }

  std::vector<Level> levels_;
};

}  // namespace

Json parseJson(std::string_view text, const std::string& source) {
  try {
    // The library would take a NUL for the end, and ignore the rest.
    if (text.find('\0') != text.npos)
      throw Exception(ErrorCode::InvalidArgument, "it has NUL bytes, as UTF-16 does; save it as UTF-8");
    JsonCheck check;
    Json::sax_parse(text, &check);
  } catch (const Exception& exception) {
    throw Exception(exception.error().withContext(source));
  }
  return Json::parse(text);
}

bool isPlainText(std::string_view text) {
  std::string flat(text);
  std::ranges::replace_if(
      flat, [](char c) { return c == '\n' || c == '\r' || c == '\t'; }, ' ');
  return printable(flat, flat.size()) == flat;
}

void printJson(const Json& json, JsonStyle style) {
  const auto dump = [&](bool onlyAscii) {
    return json.dump(style == JsonStyle::Indented ? 2 : -1, ' ', onlyAscii, Json::error_handler_t::replace);
  };
  // JSON lets DEL, the C1 controls and the marks that reorder text go unescaped.
  const std::string text = dump(false);
  puts(isPlainText(text) ? text.c_str() : dump(true).c_str());
}

}  // namespace errand::cli
