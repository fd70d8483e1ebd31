#include <errand/transport/base/text.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace errand::detail {
namespace {

struct Unit {
  std::string_view names;  // Each between bars.
  uint64_t factor;
};

constexpr Unit kByteUnits[] = {{"||b|bytes|", 1},
                               {"|k|kb|kib|", 1ULL << 10},
                               {"|m|mb|mib|", 1ULL << 20},
                               {"|g|gb|gib|", 1ULL << 30},
                               {"|t|tb|tib|", 1ULL << 40}};
constexpr Unit kCountUnits[] = {{"||", 1}, {"|k|", 1ULL << 10}, {"|m|", 1ULL << 20}};
constexpr Unit kTimeUnits[] = {{"|ns|", 1},
                               {"|us|µs|", 1'000},
                               {"|ms|", 1'000'000},
                               {"|s|sec|", 1'000'000'000},
                               {"|m|min|", 60'000'000'000},
                               {"|h|", 3'600'000'000'000}};

std::optional<uint64_t> parseQuantity(std::string_view input, std::span<const Unit> units) {
  const std::string text = lowerCase(trim(input));
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  double number = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + digits, number);
  if (problem != std::errc() || end != text.data() + digits) return std::nullopt;
  const std::string_view suffix = trim(std::string_view(text).substr(digits));
  if (suffix.find('|') != std::string_view::npos) return std::nullopt;
  for (const Unit& unit : units) {
    if (unit.names.find(concat("|", suffix, "|")) == std::string_view::npos) continue;
    const double value = number * static_cast<double>(unit.factor);
    if (value >= 0x1p62 || (unit.factor == 1 && value != std::floor(value))) return std::nullopt;
    return static_cast<uint64_t>(std::llround(value));
  }
  return std::nullopt;
}

Error expected(std::string_view what, std::string_view text) {
  return {ErrorCode::InvalidArgument, concat("expected ", what, ", got \"", printable(text), "\"")};
}

// Unlike printf, this ignores the host's locale.
std::string decimal(double value, std::chars_format format, int precision) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof text, value, format, precision).ptr};
}

/// The length of the printable UTF-8 character that `text` starts with, or 0.
size_t printableLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  uint32_t point = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    point = point << 6 | (text[i] & 0x3f);
  }
  constexpr uint32_t kSmallest[] = {0, 0, 0xa0, 0x800, 0x10000};
  const bool reordersText = (point >= 0x202a && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
  const bool surrogate = point >= 0xd800 && point <= 0xdfff;
  return point >= kSmallest[length] && point <= 0x10ffff && !reordersText && !surrogate ? length : 0;
}

}  // namespace

std::string formatHex(uint64_t value) {
  std::string text(16, '0');
  for (size_t i = 16; i-- > 0; value >>= 4) text[i] = "0123456789abcdef"[value & 15];
  return text;
}

Error tooLarge(uint64_t sizeBytes, std::string_view limitName, uint64_t limitBytes) {
  const bool alike = formatBytes(sizeBytes) == formatBytes(limitBytes);
  const auto show = [&](uint64_t bytes) { return alike ? concat(bytes, " B") : formatBytes(bytes); };
  return {ErrorCode::TooLarge, concat(show(sizeBytes), " exceeds ", limitName, " (", show(limitBytes), ")")};
}

std::string printable(std::string_view text, size_t maxBytes) {
  std::string safe;
  while (!text.empty()) {
    if (safe.size() >= maxBytes) return safe + "...";
    const size_t length = printableLength(text);
    safe += length > 0 ? std::string(text.substr(0, length))
                       : concat("\\x", formatHex(static_cast<uint8_t>(text[0])).substr(14));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return safe;
}

std::string_view trim(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

std::string lowerCase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::vector<std::string> splitList(std::string_view text) {
  std::vector<std::string> items;
  while (!text.empty()) {
    const size_t length = std::min(text.find_first_of(", \t\r\n"), text.size());
    if (length > 0) items.push_back(lowerCase(text.substr(0, length)));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return items;
}

Result<uint64_t> parseCount(std::string_view text) {
  if (auto value = parseQuantity(text, kCountUnits)) return *value;
  return expected("a whole number such as 100 or 16k", text);
}

Result<bool> parseSwitch(std::string_view text) {
  const std::string word = lowerCase(trim(text));
  if (word == "on" || word == "true" || word == "yes" || word == "1") return true;
  if (word == "off" || word == "false" || word == "no" || word == "0") return false;
  return expected("on or off", text);
}

}  // namespace errand::detail

namespace errand {

using namespace detail;

std::string formatBytes(uint64_t sizeBytes) {
  if (sizeBytes < 1024) return concat(sizeBytes, " B");
  constexpr std::string_view kNames[] = {" KiB", " MiB", " GiB", " TiB", " PiB", " EiB"};
  double value = static_cast<double>(sizeBytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return concat(decimal(value, std::chars_format::fixed, 1), kNames[unit]);
}

std::string formatDuration(Duration duration) {
  if (duration == kForever) return "forever";
  auto value = static_cast<double>(duration.count());
  constexpr std::string_view kNames[] = {"ns", "us", "ms", "s"};
  size_t unit = 0;
  for (; unit < 3 && std::abs(value) >= 1000; ++unit) value /= 1000;
  return concat(decimal(value, std::chars_format::general, std::abs(value) < 1000 ? 4 : 10), kNames[unit]);
}

Result<uint64_t> parseBytes(std::string_view text) {
  if (auto value = parseQuantity(text, kByteUnits)) return *value;
  return expected("a size such as 4096, 64k or 1.5GiB", text);
}

Result<Duration> parseDuration(std::string_view text) {
  if (lowerCase(trim(text)) == "forever") return kForever;
  if (trim(text) == "0") return Duration(0);
  if (auto value = parseQuantity(text, kTimeUnits)) return Duration(*value);
  return expected("a time with a unit, such as 250ms or 2s, or \"forever\"", text);
}

}  // namespace errand
