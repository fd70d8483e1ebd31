#pragma once

#include <errand/transport/base/types.h>

#include <string_view>

namespace errand::detail {

/// What is known of a method. It must last until the calls that use it have ended.
struct MethodInfo {
  /// Of the interface that declares it.
  uint64_t interfaceId;
  uint16_t index;
  std::string_view interfaceName;
  std::string_view name;
  bool reentrant = false;
  /// Stands in for `Options::callTimeout`, unless it is zero.
  Duration timeout{};
  /// Running it twice does no harm, so it may be retried when its fate is unknown.
  bool idempotent = false;
  /// It is declared `-> stream`.
  bool streaming = false;
};

}  // namespace errand::detail
