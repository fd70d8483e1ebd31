#pragma once

#include <string>
#include <vector>

namespace errand::cli {

/// To end a message about a name that is not known: `; did you mean "get"?`, or what there is to choose from.
std::string suggest(std::string_view wanted, const std::vector<std::string>& known);

}  // namespace errand::cli
