// Small helpers for the command's messages.
#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/printable.h>
#include <errand/transport/base/types.h>
#include <errand/transport/base/units.h>

#include <kj/exception.h>

#include <cctype>
#include <cinttypes>
#include <cstdio>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace errand::cli {

/// Takes strings and integers.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  const auto append = [&]<class Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

/// As in a schema: "0xe44a9d5c0b7f31a6".
inline std::string formatId(uint64_t id) {
  char text[19];
  snprintf(text, sizeof text, "0x%016" PRIx64, id);
  return text;
}

inline std::string lowerCase(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

inline Bytes textBytes(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view asText(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// What the exception that is being handled amounts to.
inline Error currentError() {
  try {
    throw;
  } catch (const Exception& exception) {
    return exception.error();
  } catch (const kj::Exception& exception) {
    return {ErrorCode::Failed, exception.getDescription().cStr()};
  } catch (const std::exception& exception) {
    return {ErrorCode::Failed, exception.what()};
  }
}

inline bool speaksCapnp(std::string_view address) {
  return lowerCase(std::string(address.substr(0, 8))) == "capnp://";
}

}  // namespace errand::cli
