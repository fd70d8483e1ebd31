// The client of the reflection service.
#include <errand/builtin.errand.h>
#include <errand/rpc/builtin/builtins.h>
#include <errand/rpc/dynamic.h>
#include <errand/rpc/etcd/etcd_address.h>
#include <errand/rpc/references/target.h>
#include <errand/transport/base/text.h>

namespace errand {

using namespace detail;

namespace {

using Reflection = builtin::Reflection;

[[noreturn]] void raiseFromReflection(const Error& error) {
  const bool noService =
      error.code() == ErrorCode::NotFound && error.message().ends_with(noActor(kReflectionName).message());
  throw Exception(noService ? error.withContext("the node's option `reflection` is off") : error);
}

Task<std::vector<PublishedActor>> readActors(Ref<Reflection> service) {
  constexpr size_t kMaxActors = 10'000'000;
  std::vector<PublishedActor> actors;
  for (bool more = true; more;) {
    auto request = service.listRequest();
    if (!actors.empty()) request.setAfter(actors.back().name);
    const auto page = co_await request.send();
    if (!page) raiseFromReflection(page.error());
    for (const auto actor : page->getActors()) {
      std::string name = actor.getName();
      if (!Target::checkName(name) || (!actors.empty() && name <= actors.back().name) ||
          actors.size() == kMaxActors)
        throw Exception(ErrorCode::Protocol, "the peer's list of actors is malformed");
      actors.push_back({std::move(name), actor.getInterfaceId()});
    }
    more = page->getMore() && page->getActors().size() > 0;
  }
  co_return actors;
}

DynamicInterface interfaceIn(Reflection::DescribeResults::Reader description) {
  const auto malformed = [](std::string_view problem) {
    return Exception(ErrorCode::Protocol, concat("bad description from the peer: ", problem));
  };
  try {
    return DynamicSchema(description.getNodes())
        .interface(description.getInterfaceId(), description.getBrand());
  } catch (const Exception& exception) {
    throw malformed(exception.what());
  } catch (const kj::Exception& exception) {
    throw malformed(exception.getDescription().cStr());
  }
}

/// An actor with no name is known by its printed reference.
Task<DynamicRef> readInterface(AnyRef actor, Ref<Reflection> service, std::string name, std::string printed) {
  auto request = service.describeRequest();
  name.empty() ? request.setReference(printed) : request.setName(name);
  const auto reply = co_await request.send();
  if (reply) co_return DynamicRef(actor, interfaceIn(*reply));

  // However far this call got, none has been made to the actor.
  const Error error = reply.error().withDelivery(Delivery::NotDelivered);
  if (reply.error().delivery() == Delivery::NotDelivered) raiseFromReflection(error);
  if (error.code() != ErrorCode::NotFound) throw Exception(error);
  std::vector<PublishedActor> published = co_await readActors(service);
  std::vector<std::string> known;
  known.reserve(published.size());
  for (PublishedActor& each : published) known.push_back(std::move(each.name));
  throw Exception(
      error.withMessage(concat("no actor is published as \"", name, "\"", suggestName(name, known))));
}

Task<DynamicRef> readInterface(AnyRef actor) {
  const std::string printed = actor.toString();
  auto reading = readInterface(actor, builtinBeside(actor, kReflectionName).as<Reflection>(),
                               Target::parse(printed)->name, printed);
  co_return co_await std::move(reading);
}

}  // namespace

Pending<DynamicRef> reflect(Node& node, const AnyRef& actor) { return node.start(readInterface(actor)); }

Pending<DynamicRef> reflect(Node& node, std::string_view reference) {
  const AnyRef actor = node.connect<AnyInterface>(reference);
  if (!EtcdAddress::matches(reference)) return reflect(node, actor);
  // Any member will do, since they all publish the same interface.
  const auto [etcd, name] = EtcdAddress::splitReference(reference).value();
  return node.start(
      readInterface(actor, node.connect<Reflection>(concat(etcd, "/", kReflectionName)), name, ""));
}

Pending<std::vector<PublishedActor>> listActors(Node& node, std::string_view address) {
  return node.start(readActors(node.connect<Reflection>(concat(address, "/", kReflectionName))));
}

}  // namespace errand
