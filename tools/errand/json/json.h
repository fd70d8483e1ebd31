// JSON as text, in and out.
#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

namespace errand::cli {

/// Objects keep their order, and 64-bit integers every digit.
using Json = nlohmann::ordered_json;

/// Takes UTF-8, with or without a byte order mark. An error names `source` and the place.
Json parseJson(std::string_view text, const std::string& source);

/// Whether a terminal would show it as it is.
bool isPlainText(std::string_view text);

enum class JsonStyle { OneLine, Indented };
/// To stdout, with a newline, and safe for a terminal.
void printJson(const Json& json, JsonStyle style = JsonStyle::OneLine);

}  // namespace errand::cli
