#pragma once

#include <errand/transport/base/address.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace errand::detail {

/// `etcd://HOST:PORT[,HOST:PORT]/PREFIX`.
struct EtcdAddress {
  static bool matches(std::string_view text);
  static Result<EtcdAddress> parse(std::string_view text);
  /// Takes a reference apart, into the text of such an address and the actor's name.
  static Result<std::pair<std::string, std::string>> splitReference(std::string_view text);

  std::vector<Address> servers;
  /// Of its members' keys. It starts and ends with a slash.
  std::string prefix;
};

}  // namespace errand::detail
