#pragma once

#include <errand/transport/mlx5/rc_path.h>
#include <errand/transport/mlx5/tag_list.h>

namespace errand::detail::mlx5 {

class MatchingLink;
class MatchingPath;

/// A device fetches and answers a rendezvous only on a queue pair that has no send queue. So between two
/// that match tags, each side's sending queue pair is connected to such a one. With any other peer this is
/// an ordinary pipe.
class MatchingPipe final : public DirectRcPipe {
 public:
  /// Rendezvous requests that may await their FIN.
  static constexpr uint32_t kMaxOpenRequests = 32;

  MatchingPipe(MatchingPath& path, Lane& lane, const Route& route);
  ~MatchingPipe() override;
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
  std::unique_ptr<DirectRcPipe> receiver_;
  uint32_t openRequests_ = 0;
  bool peerFetches_ = false;
};

/// The RC data path, with a receive queue that matches tags.
class MatchingPath final : public RcPath {
 public:
  /// Or why the device cannot do that.
  static Result<std::unique_ptr<DataPath>> create(Hub& hub);
  static std::string describe(const Device& device, const Options& options);

  MatchingPath(Hub& hub, uint32_t entries, bool fetches)
      : RcPath(hub), list_(*this, entries), fetches_(fetches) {}

  Result<std::unique_ptr<Pipe>> createPipe(Lane& lane, const Route& route) override;
  std::unique_ptr<Link> createLink(std::shared_ptr<Hub> hub, std::unique_ptr<Lane> lane,
                                   const Route& route) override;
  bool pollReceives() override;

  DeviceTagList& list() { return list_; }
  /// Whether the device does rendezvous too.
  bool fetches() const { return fetches_; }

  /// Whether that queue pair belongs to a link that works.
  bool isServing(uint32_t queuePair) const;
  /// After these the device writes to no entry, for that queue pair or for any.
  void stopReceiving(uint32_t queuePair);
  void stopAll(const Error& why);

 private:
  MatchingPipe* matchingPipe(uint32_t queuePair) const { return static_cast<MatchingPipe*>(find(queuePair)); }
  void onMatch(TagCqe cqe, MatchingLink* link);
  void onBuffer(TagCqe cqe, MatchingPipe* pipe);

  DeviceTagList list_;
  const bool fetches_;
};

}  // namespace errand::detail::mlx5
