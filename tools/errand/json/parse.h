#pragma once

#include <capnp/compat/json.capnp.h>

#include <string>

namespace errand::cli {

/// Takes UTF-8, or UTF-16 with a byte order mark. An error names `source`, the line and the column.
void parseJson(std::string_view bytes, const std::string& source, capnp::json::Value::Builder to);

/// With any NULs that it has.
inline std::string jsonText(capnp::Text::Reader parsed) { return {parsed.begin(), parsed.size()}; }

}  // namespace errand::cli
