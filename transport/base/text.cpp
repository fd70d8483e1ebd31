#include <errand/transport/base/text.h>

#include <algorithm>
#include <numeric>

namespace errand::detail {
namespace {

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

/// Insertions, deletions, replacements and swaps of neighbours.
size_t editDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> older(b.size() + 1), last(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(last);
    last.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string formatHex(uint64_t value, size_t digits) {
  std::string text(digits, '0');
  for (size_t i = digits; i-- > 0; value >>= 4) text[i] = "0123456789abcdef"[value & 15];
  return text;
}

Error expected(std::string_view what, std::string_view text) {
  return {ErrorCode::InvalidArgument, concat("expected ", what, ", got \"", printable(text), "\"")};
}

Error tooLarge(uint64_t sizeBytes, std::string_view limitName, uint64_t limitBytes) {
  const bool alike = formatBytes(sizeBytes) == formatBytes(limitBytes);
  const auto show = [&](uint64_t bytes) { return alike ? concat(bytes, " B") : formatBytes(bytes); };
  return {ErrorCode::TooLarge, concat(show(sizeBytes), " exceeds ", limitName, " (", show(limitBytes), ")")};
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

const std::string* nearestName(std::string_view wanted, const std::vector<std::string>& known) {
  constexpr size_t kComparedBytes = 255;
  const std::string typed = lowerCase(wanted.substr(0, kComparedBytes));
  const std::string* nearest = nullptr;
  size_t least = typed.size() / 3 + 2;
  for (const std::string& name : known) {
    const size_t distance = editDistance(typed, lowerCase(name.substr(0, kComparedBytes)));
    if (distance >= least) continue;
    least = distance;
    nearest = &name;
  }
  return nearest;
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

std::string printable(std::string_view text, size_t maxBytes) {
  std::string safe;
  while (!text.empty()) {
    if (safe.size() >= maxBytes) return safe + "...";
    const size_t length = printableLength(text);
    safe += length > 0 ? std::string(text.substr(0, length))
                       : concat("\\x", formatHex(static_cast<uint8_t>(text[0]), 2));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return safe;
}

std::string suggestName(std::string_view wanted, const std::vector<std::string>& known) {
  constexpr size_t kListed = 8;
  if (known.empty()) return "; there are none";
  if (const std::string* nearest = nearestName(wanted, known))
    return concat("; did you mean \"", printable(*nearest), "\"?");
  std::string text = "; expected one of ";
  for (size_t i = 0; i < std::min(known.size(), kListed); ++i)
    text += concat(i > 0 ? ", " : "", printable(known[i]));
  return known.size() > kListed ? concat(text, " and ", known.size() - kListed, " more") : text;
}

}  // namespace errand
