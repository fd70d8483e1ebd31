#pragma once

#include <errand/transport/base/address.h>

#include <algorithm>
#include <string>
#include <vector>

namespace errand::detail {

/// Which actor, and where: a name at one address, or an identity at any of several.
struct Target {
  static constexpr size_t kMaxAddresses = 16;
  static constexpr size_t kMaxNameBytes = 255;
  std::vector<Address> addresses{};
  /// Empty for an identity.
  std::string name{};
  uint64_t incarnation = 0;
  uint32_t actor = 0;
  uint64_t token = 0;

  /// The addresses from this one on came in a message, so the host's filter must allow them.
  size_t firstUntrusted = SIZE_MAX;
  /// The number of the session on which its own node handed it over, or 0.
  uint64_t via = 0;

  /// `ADDRESS/name`, or what `print` gives.
  static Result<Target> parse(std::string_view text);
  static Status checkName(std::string_view name);

  /// A name at one member of this node's group. It has no printed form.
  bool isMembersName() const { return !name.empty() && incarnation != 0; }
  /// Whether any of its addresses came from another host.
  bool isForeign() const { return std::ranges::any_of(addresses, &Address::foreign); }
  /// Stays readable by every later release.
  std::string print() const;
  /// The same for targets that can share a Channel.
  std::string key() const;
};

}  // namespace errand::detail
