#include "nearest.h"

#include <errand/transport/base/text.h>

#include <algorithm>

namespace errand::cli {

std::string suggest(std::string_view wanted, const std::vector<std::string>& known) {
  using detail::concat, detail::printable;
  constexpr size_t kListed = 8;
  if (known.empty()) return "; there are none";
  if (const std::string* nearest = detail::nearestName(wanted, known))
    return concat("; did you mean \"", printable(*nearest), "\"?");
  std::string text = "; expected one of ";
  for (size_t i = 0; i < std::min(known.size(), kListed); ++i)
    text += concat(i > 0 ? ", " : "", printable(known[i]));
  return known.size() > kListed ? concat(text, " and ", known.size() - kListed, " more") : text;
}

}  // namespace errand::cli
