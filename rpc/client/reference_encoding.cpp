#include <errand/rpc/client/reference_encoding.h>

#include <errand/rpc/client/channel.h>
#include <errand/rpc/client/reference.h>
#include <errand/rpc/message/wire.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

wire::ReferenceEntry entryFor(const Reference& reference, const Target& target) {
  // Passing through a node on this host must not make another host's addresses look local.
  if (target.isForeign()) return wire::kForeignReference;
  return (*reference.route().channel())->standIn().leadsToOwnedActorHere() ? wire::kOwnedReference
                                                                           : wire::kOrdinaryReference;
}

Result<ByteVector> encodeReferences(const ReferenceTable& table) {
  if (table.size() > wire::kMaxReferences) {
    return Error(ErrorCode::TooLarge,
                 concat("a message can carry ", wire::kMaxReferences, " references, not ", table.size()));
  }
  ByteVector encoded;
  for (const AnyRef& ref : table) {
    if (!ref) {
      appendField(encoded, wire::kNoReference, {});
      continue;
    }
    const Reference& reference = RefAccess::reference(ref);
    const auto target = reference.target();
    if (!target) return target.error().withContext("a reference in it cannot be sent");
    appendField(encoded, entryFor(reference, *target), textBytes(target->print()));
  }
  while (encoded.size() % kWordBytes != 0) encoded.push_back({});
  return encoded;
}

}  // namespace

Status sealWithReferences(BuiltMessage& message) {
  auto encoded = message.hasReferences() ? encodeReferences(message.references()) : ByteVector();
  return encoded ? message.sealLarge(*std::move(encoded)) : encoded.status();
}

}  // namespace errand::detail
