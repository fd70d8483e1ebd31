#include <errand/rpc/stock/address.h>

#include <errand/rpc/references/target.h>
#include <errand/transport/base/text.h>

namespace errand::detail::stock {
namespace {

Error badAddress(std::string_view text, std::string_view expected) {
  return {ErrorCode::InvalidArgument,
          concat("bad address ", quoteWithoutTokens(text), ": expected ", expected)};
}

}  // namespace

bool hasScheme(std::string_view text) { return lowerCase(trim(text).substr(0, kScheme.size())) == kScheme; }

Result<Address> parsePeer(std::string_view text) {
  const std::string_view rest = trim(text).substr(kScheme.size());
  auto address = Address::parsePeer(rest);
  if (address || rest.find('/') == rest.npos) return address;
  return badAddress(text,
                    "capnp://HOST:PORT with no name, since the server chooses its bootstrap capability");
}

std::string print(const Address& address) { return concat(kScheme, address.toString()); }

Result<Port> Port::parse(std::string_view text) {
  const std::string_view rest = trim(text).substr(kScheme.size());
  const size_t slash = rest.rfind('/');
  if (slash == rest.npos) return badAddress(text, "capnp://HOST:PORT/NAME, where NAME is a published actor");
  auto address = Address::parse(rest.substr(0, slash));
  if (!address) return address.error();
  if (Status status = Target::checkName(rest.substr(slash + 1)); !status) return status.error();
  return Port{*std::move(address), std::string(rest.substr(slash + 1))};
}

}  // namespace errand::detail::stock
