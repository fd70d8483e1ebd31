#include <errand/transport/base/units.h>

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

// Unlike printf, this ignores the host's locale.
std::string decimal(double value, std::chars_format format, int precision) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof text, value, format, precision).ptr};
}

}  // namespace

}  // namespace errand::detail

namespace errand {

using namespace detail;

Result<uint64_t> parseCount(std::string_view text) {
  if (auto value = parseQuantity(text, kCountUnits)) return *value;
  return expected("a whole number such as 100 or 16k", text);
}

std::string formatBytes(uint64_t sizeBytes) {
  if (sizeBytes < 1024) return concat(sizeBytes, " B");
  constexpr std::string_view kNames[] = {" KiB", " MiB", " GiB", " TiB", " PiB", " EiB"};
  double value = static_cast<double>(sizeBytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return concat(decimal(value, std::chars_format::fixed, 1), kNames[unit]);
}

std::string formatDuration(SaturatingDuration duration) {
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
