#pragma once

#include <errand/protocols/messaging/kept.h>
#include <errand/protocols/worker.h>

namespace errand::detail {

class TagOffload;
class TagReceive;

/// A worker's tag messages: it feeds the matcher, and moves the payload of each pair that the matcher makes.
class Tags final : MessageHandler, Kept::Queue, Immovable {
 public:
  explicit Tags(WorkerCore& core);
  ~Tags();

  Future<TagInfo> receive(const TagFilter& filter, const Destination& into, const ReceiveOptions& options);
  std::optional<TagInfo> probe(const TagFilter& filter) const;
  std::optional<Message> claim(const TagFilter& filter);

  size_t waitingReceives() const { return matcher_.receives(); }
  /// Drops the unexpected messages.
  void clear();

 private:
  /// A message out of the unexpected queue, with the peer that has to outlast it.
  struct Taken {
    Rc<Peer> from;
    Kept::Owner kept;
  };

  void onMessage(Arrival& arrival) override;
  void discard(Kept& kept) override;
  Kept* find(const TagFilter& filter) const;
  Taken take(Kept& kept);
  Status checkCanWait(const Peer* from) const;
  Rc<TagReceive> post(const TagPattern& pattern, const Peer* from, const Destination& into,
                      const ReceiveOptions& options);

  WorkerCore& core_;
  TagMatcher matcher_;                   // Owns its messages, each of which has retained its peer.
  std::unique_ptr<TagOffload> offload_;  // Null unless the option is on.
};

}  // namespace errand::detail
