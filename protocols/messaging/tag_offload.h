#pragma once

#include <errand/protocols/messaging/tag_receive.h>
#include <errand/transport/tag_offload.h>

namespace errand::detail {

/// Keeps copies of a worker's oldest receives in a device's list, such that the device and the matcher never
/// choose differently. docs/mlx5-offloads.md has the rules.
class TagOffload final : TagUser, Immovable {
 public:
  TagOffload(MessengerCore& core, TagMatcher& matcher);

  /// As `TagReceive::post`, for a new receive.
  Rc<TagReceive> post(const TagPattern& pattern, const Peer* from, const Destination& into,
                      const ReceiveOptions* options);
  /// Gives a message to its receive, or returns false if it has none.
  bool deliver(Arrival& arrival, Peer& from, const QueueKey& envelope);

 private:
  class Receive;
  struct TakenTag;

  std::unique_ptr<TagFraming> makeFraming() override;
  void onLinkOpened(std::shared_ptr<TagList> list) override;
  void onLinkClosed(const TagList& list) override;
  void onListRoom() override;
  void onTaken(OffloadedTag& offloaded) override;
  void onLost(OffloadedTag& offloaded, bool fetched) override;

  void chooseList();
  void fill();
  bool takeBack(Receive& receive);
  void takeBackAll(const std::function<bool(const Receive&)>& chosen);
  void deliverMatched(TagMatch& match, Arrival& arrival, Peer& from, const QueueKey& envelope);
  void noteOvertaking(uint64_t tag, uint64_t order);

  MessengerCore& core_;
  TagMatcher& matcher_;
  std::vector<std::shared_ptr<TagList>> open_;  // One for each link.
  std::shared_ptr<TagList> list_;               // The only one that has receives of ours.
  bool listHasLinks_ = false;
  bool listIsFull_ = false;
  List<Receive> waiting_;  // All that have no message yet, oldest first.
  List<Receive, TakenTag> taken_;
  Calling<Job, TagOffload, &TagOffload::fill> fillJob_{*this};
};

}  // namespace errand::detail
