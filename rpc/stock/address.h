#pragma once

#include <errand/transport/base/address.h>

#include <string>

namespace errand::detail::stock {

inline constexpr std::string_view kScheme = "capnp://";

bool hasScheme(std::string_view text);
/// `capnp://ADDRESS`.
Result<Address> parsePeer(std::string_view text);
std::string print(const Address& address);

/// `capnp://ADDRESS/NAME`.
struct Port {
  Address address;
  std::string actor;

  static Result<Port> parse(std::string_view text);
};

}  // namespace errand::detail::stock
