#include <errand/transport/base/address.h>

#include <errand/transport/base/text.h>

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>

namespace errand::detail {
namespace {

constexpr size_t kMaxUnixPathBytes = 107;

Error bad(std::string_view text, std::string_view expected) {
  return {ErrorCode::InvalidArgument,
          concat("bad address ", quoteWithoutTokens(text), ": expected ", expected)};
}

bool isHostName(std::string_view host) {
  return host.size() <= 253 && host.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") == host.npos;
}

bool isLiteral(int family, const std::string& host) {
  in6_addr parsed{};
  return host.find('\0') == host.npos && inet_pton(family, host.c_str(), &parsed) == 1;
}

/// An IPv4 literal comes mapped into IPv6, since either form leads to the same place.
std::optional<in6_addr> literalOf(const std::string& host) {
  in6_addr ip{};
  const std::string text = host.find(':') == host.npos ? "::ffff:" + host : host.substr(0, host.find('%'));
  return inet_pton(AF_INET6, text.c_str(), &ip) == 1 ? std::optional(ip) : std::nullopt;
}

Result<Address> parseUnix(std::string_view text, std::string_view path) {
  if (path.empty() || path == "@" || path.size() > kMaxUnixPathBytes || path.find('\0') != path.npos) {
    return bad(text, concat("a socket path of 1 to ", kMaxUnixPathBytes, " bytes"));
  }
  return Address{std::string(path), 0, true};
}

}  // namespace

Result<Address> Address::parse(std::string_view text) {
  std::string_view rest = trim(text);
  if (lowerCase(rest.substr(0, 5)) == "unix:") return parseUnix(text, rest.substr(5));
  if (rest.starts_with('/') || rest.starts_with("./")) return parseUnix(text, rest);

  const size_t colon = rest.rfind(':');
  if (colon == rest.npos || rest.ends_with(']') || rest.find("://") != rest.npos) {
    return bad(text, "HOST:PORT, [IPV6]:PORT or unix:PATH");
  }
  Address address;
  const std::string_view port = trim(rest.substr(colon + 1));
  const auto [end, problem] = std::from_chars(port.data(), port.data() + port.size(), address.port);
  if (problem != std::errc() || end != port.data() + port.size()) return bad(text, "a port from 0 to 65535");

  const std::string_view host = trim(rest.substr(0, colon));
  if (host.starts_with('[') && host.ends_with(']')) {
    address.host = host.substr(1, host.size() - 2);
    const size_t zone = std::min(address.host.find('%'), address.host.size());
    if (!isLiteral(AF_INET6, address.host.substr(0, zone)))
      return bad(text, "an IPv6 address in the brackets");
    if (zone < address.host.size() && !isHostName(lowerCase(address.host.substr(zone + 1)))) {
      return bad(text, "an interface name after the %");
    }
    return address;
  }
  if (host.find(':') != host.npos) return bad(text, "brackets around an IPv6 address, as in [::1]:7000");
  if (host != "*") address.host = lowerCase(host);
  if (!isHostName(address.host)) return bad(text, "a host name or an IP address before the port");
  const bool numeric = !address.host.empty() && address.host.find_first_not_of("0123456789.") == host.npos;
  if (numeric && !isLiteral(AF_INET, address.host)) return bad(text, "an IPv4 address such as 127.0.0.1");
  return address;
}

Result<Address> Address::parsePeer(std::string_view text) {
  auto address = parse(text);
  if (!address || address->isUnix) return address;
  if (address->host.empty()) return bad(text, "a host before the port");
  if (address->port == 0) return bad(text, "a port from 1 to 65535");
  return address;
}

bool Address::isLoopback() const {
  if (isUnix) return true;
  const auto ip = literalOf(host);
  return ip && (IN6_IS_ADDR_LOOPBACK(&*ip) || (IN6_IS_ADDR_V4MAPPED(&*ip) && ip->s6_addr[12] == 127));
}

bool Address::isInternal() const {
  if (isLoopback()) return true;
  const auto ip = literalOf(host);
  if (!ip) return false;
  if (!IN6_IS_ADDR_V4MAPPED(&*ip)) return IN6_IS_ADDR_UNSPECIFIED(&*ip) || IN6_IS_ADDR_LINKLOCAL(&*ip);
  return ip->s6_addr[12] == 0 || (ip->s6_addr[12] == 169 && ip->s6_addr[13] == 254);
}

Error Address::foreignRefusal() {
  return {ErrorCode::PermissionDenied,
          "the address came from another host, and leads to loopback, a Unix socket or a link-local address; "
          "only a dial filter can allow that"};
}

std::string quoteWithoutTokens(std::string_view text) {
  // A token has 16 digits, and one that has lost a few is as good as known.
  constexpr size_t kLongestShownDigits = 11, kMostBytes = 200;
  const std::string lower = lowerCase(text.substr(0, 2 * kMostBytes));
  std::string shown;
  for (size_t at = 0; at < lower.size();) {
    // The identity ends where its addresses start, however mangled it is.
    const bool identity = std::string_view(lower).substr(0, at).ends_with(":id:");
    const size_t end = std::min(
        identity ? lower.find('@', at) : lower.find_first_not_of("0123456789abcdef", at), lower.size());
    const size_t length = std::max<size_t>(end - at, 1);
    shown += end > at && (identity || length > kLongestShownDigits) ? "(hidden)" : text.substr(at, length);
    at += length;
  }
  return concat("\"", printable(shown, kMostBytes), "\"");
}

std::string Address::toString() const {
  if (isUnix) return concat("unix:", host);
  return host.find(':') == host.npos ? concat(host, ":", port) : concat("[", host, "]:", port);
}

}  // namespace errand::detail
