#include <errand/protocols/messenger.h>

#include <errand/protocols/messaging/messenger_core.h>

namespace errand {

using namespace detail;

TagSource::TagSource(const Endpoint& endpoint) {
  if (!endpoint) return;
  owner_ = &Peer::of(endpoint).core();
  peerId_ = Peer::of(endpoint).id();
}

std::vector<Endpoint> Messenger::endpoints() const {
  std::vector<Endpoint> all;
  for (Peer& peer : messenger_.peers()) {
    if (peer.invited()) all.push_back(peer.endpoint());
  }
  return all;
}

void Messenger::onMessage(uint32_t handlerId, Handler handler) {
  messenger_.activeMessages().set(handlerId, std::move(handler));
}
void Messenger::onMessage(const ReceiverName& receiver, Handler handler) {
  messenger_.activeMessages().set(receiver, std::move(handler));
}
void Messenger::onAccept(std::function<void(const Endpoint&)> callback) {
  messenger_.callbacks().onAccept.swap(callback);
}
void Messenger::onClose(ErrorCallback callback) { messenger_.callbacks().onClose.swap(callback); }
void Messenger::onLoss(ErrorCallback callback) { messenger_.callbacks().onLoss.swap(callback); }

[[gnu::flatten]] Future<TagInfo> Messenger::receiveTag(const TagFilter& filter, const Destination& into) {
  return messenger_.tags().receive(filter, into, nullptr);
}
Future<TagInfo> Messenger::receiveTag(const TagFilter& filter, const Destination& into,
                                      const ReceiveOptions& options) {
  return messenger_.tags().receive(filter, into, &options);
}
std::optional<TagInfo> Messenger::probeTag(const TagFilter& filter) const {
  return messenger_.tags().probe(filter);
}
std::optional<Message> Messenger::claimTag(const TagFilter& filter) {
  return messenger_.tags().claim(filter);
}

WorkerGauges Messenger::gauges() const { return messenger_.gauges(); }

}  // namespace errand
