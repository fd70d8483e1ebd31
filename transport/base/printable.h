// Text for messages that people read.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace errand {

/// Makes text from a peer safe for a terminal: control characters and broken UTF-8 become \xNN.
std::string printable(std::string_view text, size_t maxBytes = 1024);

/// Ends a message about an unknown name: `; did you mean "get"?`, or else the names to choose from.
std::string suggestName(std::string_view wanted, const std::vector<std::string>& known);

}  // namespace errand
