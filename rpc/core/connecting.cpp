// Makes references from text, and balanced ones from their Members.
#include <errand/rpc/cluster/balanced_route.h>
#include <errand/rpc/core/node_core.h>
#include <errand/rpc/etcd/member_watch.h>
#include <errand/rpc/stock/address.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

Status NodeCore::checkReference(std::string_view text) {
  if (stock::hasScheme(text)) return stock::parsePeer(text).status();
  if (!EtcdAddress::matches(text)) return Target::parse(text).status();
  return EtcdAddress::splitReference(text).status();
}

AnyRef NodeCore::connect(std::string_view text) {
  if (stock::hasScheme(text)) return stock_.connect(stock::parsePeer(text).value());
  if (EtcdAddress::matches(text)) {
    auto [etcd, name] = EtcdAddress::splitReference(text).value();
    return balance(name, Members::etcd(std::move(etcd)), {});
  }
  const Rc<Reference> made = peers_.referenceTo(Target::parse(text).value());
  // If this fails, the first call tries again and reports why.
  (void)(*made->route().channel())->connect();
  return RefAccess::make(made);
}

AnyRef NodeCore::balance(std::string_view name, Members from, const BalanceOptions& options) {
  Target::checkName(name).value();
  if (options.maxAttempts == 0 || !(options.retryRatio >= 0))
    raiseMisuse("maxAttempts must be positive, and retryRatio not negative");
  if (options.ejectAfter < std::chrono::milliseconds(4) || options.hedgeAfter < Duration(0))
    raiseMisuse("ejectAfter must be at least 4 ms, and hedgeAfter not negative");
  const Rc members(new Membership(peers_, stock_, std::string(name), options));
  switch (from.kind_) {
    case Members::Kind::List:
      if (from.members_.empty()) raise(Membership::noMembers());
      members->assign(from.members_).value();
      break;
    case Members::Kind::Dns:
      members->setSource(stock::hasScheme(from.name_)
                             ? makeDnsSource(*members, stock::kScheme, stock::parsePeer(from.name_).value())
                             : makeDnsSource(*members, "", Address::parsePeer(from.name_).value()));
      break;
    case Members::Kind::Srv:
      if (const auto host = Address::parsePeer(from.name_ + ":1"); !host || host->isUnix)
        raise(expected("the name of SRV records, such as _errand._tcp.example.com", from.name_));
      members->setSource(makeSrvSource(*members, lowerCase(trim(from.name_))));
      break;
    case Members::Kind::Etcd:
      members->setSource(makeEtcdSource(*members, EtcdAddress::parse(from.name_).value()));
      break;
    case Members::Kind::Resolver:
      if (!from.resolver_) raiseMisuse("the resolver is null");
      members->setSource(makeResolverSource(*members, std::move(from.resolver_)));
      break;
    case Members::Kind::Pushed:
      break;
  }
  return RefAccess::make(Rc(new Reference(*new BalancedRoute(*members))));
}

}  // namespace errand::detail
