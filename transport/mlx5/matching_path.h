#pragma once

#include <errand/transport/mlx5/rc_path.h>
#include <errand/transport/mlx5/tag_list.h>

namespace errand::detail::mlx5 {

class MatchingLink;
class MatchingPath;

/// A device fetches and answers a rendezvous only on a queue pair that has no send queue. So between two
/// that match tags, each side's sending queue pair is connected to such a one. With any other peer this is
/// an ordinary queue pair.
class MatchingQueuePair final : public DirectRcQueuePair {
 public:
  /// Rendezvous requests that may await their FIN.
  static constexpr uint32_t kMaxOpenRequests = 32;

  MatchingQueuePair(MatchingPath& path, SendQueue& sendQueue, const Route& route);
  ~MatchingQueuePair() override;
  Status open();

  ByteVector address() const override;
  Status connect(Bytes peerAddress) override;
  void halt() override;

  /// Once connected.
  bool peerMatches() const { return receiver_ != nullptr; }
  bool peerFetches() const { return peerFetches_; }
  void stopReceiving();

  /// A FIN needs no credit, so each request sets a receive buffer aside for it.
  bool tryExpectFin();
  void onFin();

  /// Null once it has closed.
  MatchingLink* link = nullptr;

 private:
  void dropReceiver();

  MatchingPath& matching_;
  std::unique_ptr<DirectRcQueuePair> receiver_;
  uint32_t openRequests_ = 0;
  bool peerFetches_ = false;
};

/// The RC data path, with a receive queue that matches tags.
class MatchingPath final : public RcPath {
 public:
  /// Or why the device cannot do that.
  static Result<std::unique_ptr<DataPath>> create(DeviceContext& context);
  static std::string describe(const Device& device, const Options& options);

  MatchingPath(DeviceContext& context, uint32_t entries, bool fetches)
      : RcPath(context), list_(*this, entries), fetches_(fetches) {}

  Result<std::unique_ptr<QueuePair>> createQueuePair(SendQueue& sendQueue, const Route& route) override;
  std::unique_ptr<Link> createLink(LinkParts parts) override;
  bool pollReceives() override;

  DeviceTagList& list() { return list_; }
  /// Whether the device does rendezvous too.
  bool fetches() const { return fetches_; }

  /// Whether that queue pair belongs to a link that works.
  bool isServing(uint32_t qpNumber) const;
  /// After these the device writes to no entry, for that queue pair or for any.
  void stopReceiving(uint32_t qpNumber);
  void stopAll(const Error& why);

 private:
  MatchingQueuePair* matchingQueuePair(uint32_t qpNumber) const {
    return static_cast<MatchingQueuePair*>(find(qpNumber));
  }
  void onMatch(TagCqe cqe, MatchingLink* link);
  void onBuffer(TagCqe cqe, MatchingQueuePair* queuePair);

  DeviceTagList list_;
  const bool fetches_;
};

}  // namespace errand::detail::mlx5
