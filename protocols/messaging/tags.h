#pragma once

#include <errand/protocols/messaging/unexpected_message.h>
#include <errand/protocols/messenger.h>

namespace errand::detail {

class TagOffload;
class TagReceive;

/// A worker's tag messages: it feeds the matcher, and moves the payload of each pair that the matcher makes.
class Tags final : MessageHandler, UnexpectedMessage::Queue, Immovable {
 public:
  explicit Tags(MessengerCore& core);
  ~Tags();

  /// Lets a device match the tags of connections that open from now on.
  void offload();

  /// `options` may be null.
  Future<TagInfo> receive(const TagFilter& filter, const Destination& into, const ReceiveOptions* options);
  std::optional<TagInfo> probe(const TagFilter& filter);
  std::optional<Message> claim(const TagFilter& filter);

  size_t waitingReceives() const { return matcher_.receives(); }
  /// Drops the unexpected messages.
  void clear();

 private:
  /// A message out of the unexpected queue, with the peer that has to outlast it.
  struct Taken {
    Rc<Peer> from;
    UnexpectedMessage::Owner unexpected;
  };

  void onMessage(Arrival& arrival) override;
  void discard(UnexpectedMessage& unexpected) override;
  TagPattern patternOf(const TagFilter& filter) const;
  UnexpectedMessage* find(const TagPattern& pattern);
  [[gnu::noinline]] void queue(Arrival& arrival, Peer& from, const QueueKey& envelope);
  [[gnu::noinline]] Future<TagInfo> receiveUnexpected(UnexpectedMessage& message, const Destination& into,
                                                      const ReceiveOptions* options);
  Taken take(UnexpectedMessage& unexpected);
  [[gnu::cold, gnu::noinline]] Future<TagInfo> refuseToWait(const TagPattern& pattern,
                                                            const Peer* from) const;
  Rc<TagReceive> post(const TagPattern& pattern, const Peer* from, const Destination& into,
                      const ReceiveOptions* options);

  MessengerCore& core_;
  TagMatcher matcher_;                   // Owns its messages, each of which has retained its peer.
  std::unique_ptr<TagOffload> offload_;  // Null unless the option is on.
};

}  // namespace errand::detail
