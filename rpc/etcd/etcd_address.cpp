#include <errand/rpc/etcd/etcd_address.h>

#include <errand/rpc/references/target.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

constexpr std::string_view kEtcdScheme = "etcd://";

}  // namespace

bool EtcdAddress::matches(std::string_view text) { return trim(text).starts_with(kEtcdScheme); }

Result<EtcdAddress> EtcdAddress::parse(std::string_view text) {
  std::string_view rest = matches(text) ? trim(text).substr(kEtcdScheme.size()) : "";
  while (rest.ends_with('/')) rest.remove_suffix(1);
  const size_t slash = std::min(rest.find('/'), rest.size());
  // Without quoting the text, which has a password.
  if (rest.substr(0, slash).find('@') != rest.npos)
    return Error(ErrorCode::InvalidArgument, "an etcd address takes no user; set etcdUser and etcdPassword");
  const auto bad = [&] { return expected("etcd://HOST:PORT[,HOST:PORT]/PREFIX", text); };
  EtcdAddress address{{}, concat(rest.substr(slash), "/")};
  for (const std::string& item : splitList(rest.substr(0, slash))) {
    auto server = Address::parsePeer(item);
    if (!server) return server.error();
    if (server->isUnix) return bad();
    address.servers.push_back(*std::move(server));
  }
  if (address.servers.empty() || slash == rest.size()) return bad();
  return address;
}

Result<std::pair<std::string, std::string>> EtcdAddress::splitReference(std::string_view text) {
  text = trim(text);
  const size_t slash = text.rfind('/');
  if (const auto whole = parse(text); !whole) return whole.error();
  if (!parse(text.substr(0, slash))) return expected("etcd://HOST:PORT[,HOST:PORT]/PREFIX/NAME", text);
  if (Status status = Target::checkName(text.substr(slash + 1)); !status) return status.error();
  return std::pair(std::string(text.substr(0, slash)), std::string(text.substr(slash + 1)));
}

}  // namespace errand::detail
