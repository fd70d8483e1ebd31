#pragma once

#include <errand/transport/base/text.h>

#include <charconv>
#include <optional>

namespace errand::detail {

/// One entry of `Options::devices`: DEVICE, DEVICE:PORT or DEVICE:PORT:GID_INDEX.
struct DeviceName {
  std::string device;  ///< In lower case.
  std::optional<uint8_t> port = std::nullopt;
  std::optional<uint8_t> gidIndex = std::nullopt;

  bool allows(std::string_view otherDevice, uint8_t otherPort, uint8_t otherGidIndex) const {
    return device == lowerCase(otherDevice) && port.value_or(otherPort) == otherPort &&
           gidIndex.value_or(otherGidIndex) == otherGidIndex;
  }
};

/// Empty for "auto", and nothing if the text is malformed.
inline std::optional<std::vector<DeviceName>> parseDeviceNames(std::string_view option) {
  std::vector<DeviceName> names;
  if (lowerCase(trim(option)) == "auto") return names;
  for (const std::string& entry : splitList(option)) {
    DeviceName& name = names.emplace_back(DeviceName{entry.substr(0, entry.find(':'))});
    const char* at = entry.data() + name.device.size();
    const char* const end = entry.data() + entry.size();
    for (std::optional<uint8_t>* number : {&name.port, &name.gidIndex}) {
      if (at == end || *at != ':') break;
      const auto parsed = std::from_chars(at + 1, end, number->emplace());
      if (parsed.ec != std::errc()) return std::nullopt;
      at = parsed.ptr;
    }
    if (at != end || name.device.empty() || name.port == 0) return std::nullopt;
  }
  if (names.empty()) return std::nullopt;
  return names;
}

}  // namespace errand::detail
