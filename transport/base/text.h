// Turning values into text for people, and back.
#pragma once

#include <errand/transport/base/printable.h>
#include <errand/transport/base/units.h>

#include <concepts>
#include <string>
#include <string_view>
#include <vector>

namespace errand::detail {

inline void appendText(std::string& to, std::string_view text) { to += text; }
void appendText(std::string& to, std::integral auto number) { to += std::to_string(number); }

template <class... Parts>
[[gnu::cold, gnu::noinline]] std::string concat(const Parts&... parts) {
  std::string text;
  (appendText(text, parts), ...);
  return text;
}

inline Bytes textBytes(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view asText(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// The last `digits` digits.
std::string formatHex(uint64_t value, size_t digits = 16);
/// "expected `what`, got "`text`"".
Error expected(std::string_view what, std::string_view text);
/// "3.0 GiB exceeds the peer's maxBulkBytes (2.0 GiB)", in exact bytes if the two would read alike.
Error tooLarge(uint64_t sizeBytes, std::string_view limitName, uint64_t limitBytes);

std::string_view trim(std::string_view text);
std::string lowerCase(std::string_view text);
/// Splits at commas and spaces, in lower case.
std::vector<std::string> splitList(std::string_view text);

/// The name in `known` that `wanted` is likeliest to be a misspelling of, or null if none is near.
const std::string* nearestName(std::string_view wanted, const std::vector<std::string>& known);

/// "on", "off", "true", "no", "1", in any letter case.
Result<bool> parseSwitch(std::string_view text);

}  // namespace errand::detail
