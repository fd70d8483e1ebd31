#include <errand/rpc/references/table.h>

#include <errand/rpc/core/node_core.h>
#include <errand/rpc/message/wire.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

Rc<Reference> decodeOne(Session& from, uint16_t entry, std::string_view text) {
  NodeCore& node = from.node();
  auto target = Target::parse(text);
  if (!target) return Reference::broken(node, Error(ErrorCode::Protocol, target.error().message()));
  if (node.isOwn(*target)) return node.referenceTo(*std::move(target), true);

  target->firstUntrusted = 0;
  const bool foreign = entry == wire::kForeignReference || !from.peerIsOnThisHost();
  for (Address& address : target->addresses) address.foreign = foreign;
  if (target->incarnation != from.connection().peer().incarnation)
    return node.referenceTo(*std::move(target));
  // The sender's own actor is called back over this session. Nothing else is: a peer can claim any
  // incarnation.
  target->via = from.number();
  if (from.dialledAddress()) {
    std::erase_if(target->addresses, [dialled = from.dialledAddress()->toString()](const Address& other) {
      return other.toString() == dialled;
    });
    target->addresses.insert(target->addresses.begin(), *from.dialledAddress());
    target->firstUntrusted = 1;
  }
  Rc<Counted> hold = entry == wire::kOwnedReference ? from.holds().holdRemotely(target->actor, target->token)
                                                    : Rc<Counted>();
  const Rc<Channel> channel = node.channelTo(*std::move(target));
  channel->useSession(from);
  return Rc(new Reference(*channel, std::move(hold)));
}

wire::ReferenceEntry entryFor(const Reference& reference, const Target& target) {
  // Passing through a node on this host must not make another host's addresses look local.
  if (target.isForeign()) return wire::kForeignReference;
  const ActorCell* cell = reference.actorHere();
  return cell != nullptr && cell->owned() ? wire::kOwnedReference : wire::kPlainReference;
}

}  // namespace

Result<ByteVector> encodeReferences(const ReferenceTable& table) {
  if (table.size() > wire::kMaxReferences) {
    return Error(ErrorCode::TooLarge,
                 concat("a message can carry ", wire::kMaxReferences, " references, not ", table.size()));
  }
  ByteVector encoded;
  for (const Rc<Reference>& reference : table) {
    if (!reference) {
      appendField(encoded, wire::kNoReference, {});
      continue;
    }
    const auto target = reference->target();
    if (!target) return target.error().withContext("a reference in it cannot be sent");
    appendField(encoded, entryFor(*reference, *target), textBytes(target->print()));
  }
  while (encoded.size() % 8 != 0) encoded.push_back({});
  return encoded;
}

ReferenceTable decodeReferences(Session& from, Bytes encoded) {
  ReferenceTable table;
  // The padding reads as an empty entry, or as one that is cut short.
  forEachField(encoded, [&](uint16_t type, Bytes value) {
    if (table.size() == wire::kMaxReferences) return;
    table.push_back(type == wire::kNoReference ? Rc<Reference>() : decodeOne(from, type, asText(value)));
  });
  return table;
}

}  // namespace errand::detail
