#include "peer/reflector.h"

#include <errand/rpc/references/target.h>

#include "nearest.h"

namespace errand::cli {

std::vector<Reflector::Published> Reflector::list() const {
  constexpr size_t kMaxActors = 10'000'000;
  std::vector<Published> actors;
  for (bool more = true; more;) {
    auto request = service_.listRequest();
    if (!actors.empty()) request.setAfter(actors.back().name);
    const auto page = awaitService(request.send(), "reflection");
    for (const auto actor : page.getActors()) {
      std::string name = actor.getName();
      if (!detail::Target::checkName(name) || (!actors.empty() && name <= actors.back().name) ||
          actors.size() == kMaxActors)
        throw Exception(ErrorCode::Protocol, "the peer's list of actors is malformed");
      actors.push_back({std::move(name), actor.getInterfaceId()});
    }
    more = page.getMore() && page.getActors().size() > 0;
  }
  return actors;
}

std::unique_ptr<PeerSchema> Reflector::tryDescribe(const std::string& name) const {
  auto request = service_.describeRequest();
  request.setName(name);
  const auto reply = request.send().wait();
  if (reply) return std::make_unique<PeerSchema>(*reply);
  const ErrorCode code = reply.error().code();
  if (reply.error().delivery() == Delivery::Delivered &&
      (code == ErrorCode::NotFound || code == ErrorCode::Overloaded))
    return nullptr;
  raiseFromService(reply.error(), "reflection");
}

std::unique_ptr<PeerSchema> Reflector::schemaOf(const AnyRef& actor) {
  const Reflector reflector(detail::builtinBeside(actor, detail::kReflectionName).as<builtin::Reflection>());
  const std::string name = detail::Target::parse(actor.toString())->name;
  auto request = reflector.service_.describeRequest();
  name.empty() ? request.setReference(actor.toString()) : request.setName(name);
  const auto reply = request.send().wait();
  if (reply) return std::make_unique<PeerSchema>(*reply);

  // However far this call got, none has been made to the actor.
  const Error error = reply.error().withDelivery(Delivery::NotDelivered);
  if (error.code() != ErrorCode::NotFound || reply.error().delivery() != Delivery::Delivered)
    raiseFromService(error, "reflection");
  std::vector<std::string> known;
  for (Published& published : reflector.list()) known.push_back(std::move(published.name));
  throw Exception(error.withMessage("no actor is published as \"" + name + "\"" + suggest(name, known)));
}

}  // namespace errand::cli
