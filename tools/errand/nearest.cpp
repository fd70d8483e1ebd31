#include "nearest.h"

#include <errand/transport/base/text.h>

#include <algorithm>
#include <numeric>

namespace errand::cli {
namespace {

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

std::string suggest(std::string_view wanted, const std::vector<std::string>& known) {
  using detail::concat, detail::lowerCase, detail::printable;
  constexpr size_t kComparedBytes = 255;
  constexpr size_t kListed = 8;
  if (known.empty()) return "; there are none";
  const std::string typed = lowerCase(wanted.substr(0, kComparedBytes));
  const std::string* nearest = nullptr;
  size_t least = typed.size() / 3 + 2;
  for (const std::string& name : known) {
    const size_t distance = editDistance(typed, lowerCase(name.substr(0, kComparedBytes)));
    if (distance >= least) continue;
    least = distance;
    nearest = &name;
  }
  if (nearest != nullptr) return concat("; did you mean \"", printable(*nearest), "\"?");
  std::string text = "; expected one of ";
  for (size_t i = 0; i < std::min(known.size(), kListed); ++i)
    text += concat(i > 0 ? ", " : "", printable(known[i]));
  return known.size() > kListed ? concat(text, " and ", known.size() - kListed, " more") : text;
}

}  // namespace errand::cli
