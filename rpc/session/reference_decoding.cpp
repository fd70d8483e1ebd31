#include <errand/rpc/session/reference_decoding.h>

#include <errand/rpc/client/reference.h>
#include <errand/rpc/session/peers.h>

namespace errand::detail {
namespace {

Rc<Reference> decodeOne(Session& from, uint16_t entry, std::string_view text) {
  Peers& peers = from.peers();
  auto target = Target::parse(text);
  if (!target) return Reference::broken(from.node(), Error(ErrorCode::Protocol, target.error().message()));
  if (from.directory().isOwn(*target)) return peers.referenceTo(*std::move(target), true);

  target->firstUntrusted = 0;
  const bool foreign = entry == wire::kForeignReference || !from.peerIsOnThisHost();
  for (Address& address : target->addresses) address.foreign = foreign;
  if (target->incarnation != from.connection().peer().incarnation)
    return peers.referenceTo(*std::move(target));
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
  const Rc<NativeChannel> channel = peers.remoteChannelTo(*std::move(target));
  channel->useSession(from);
  return Rc(new Reference(*channel, std::move(hold)));
}

}  // namespace

SessionReferences::SessionReferences(Session& from) : session_(&from) {}
SessionReferences::~SessionReferences() = default;

ReferenceTable SessionReferences::take(Bytes encoded) {
  ReferenceTable table;
  // The padding reads as an empty entry, or as one that is cut short.
  forEachField(encoded, [&](uint16_t type, Bytes value) {
    if (table.size() == wire::kMaxReferences) return;
    table.push_back(type == wire::kNoReference ? AnyRef()
                                               : RefAccess::make(decodeOne(*session_, type, asText(value))));
  });
  return table;
}

}  // namespace errand::detail
