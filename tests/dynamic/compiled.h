#pragma once

#include <errand/rpc/dynamic.h>

#include <fstream>
#include <sstream>
#include <string>

namespace errand::test {

/// What `capnp compile -o-` made of NAME.capnp.
inline std::string compiled(const std::string& name) {
  std::ostringstream contents;
  contents << std::ifstream(COMPILED_DIR "/" + name + ".bin").rdbuf();
  return contents.str();
}

inline DynamicSchema loadSchema(const std::string& bytes) {
  return DynamicSchema(std::as_bytes(std::span(bytes)));
}

}  // namespace errand::test
