// What the RC and DC paths share when their receive queue matches tags.
#pragma once

#include <errand/transport/mlx5/reassembly.h>
#include <errand/transport/mlx5/tag_list.h>

namespace errand::detail::mlx5 {

class MatchingLink;
class MatchingReceiver;

/// The part of a queue pair that a MatchingLink works with.
class TagChannel {
 public:
  /// Rendezvous requests that may await their FIN.
  static constexpr uint32_t kMaxOpenRequests = 32;

  /// A FIN needs no credit, so each request sets a receive buffer aside for it.
  bool tryExpectFin();
  void onFin();
  void onLinkClosed();
  /// Whether it has a link that works.
  bool isServing() const { return link != nullptr && owner_.status(); }

  /// A message from its peer, which has a link. A tagged one goes straight to the link, and is only
  /// announced.
  virtual void onUntagged(TagCqe cqe, Bytes packet) = 0;
  virtual void onTagged() {}
  /// The memory of a match that will not end is wanted back.
  virtual void stopReceiving();

  /// Null once it has closed.
  MatchingLink* link = nullptr;
  // Once connected.
  bool peerMatches = false;
  bool peerFetches = false;
  TagFormat format;

 protected:
  TagChannel(MatchingReceiver& receiver, SendQueue& owner) : matchingReceiver_(receiver), owner_(owner) {}
  ~TagChannel();

 private:
  MatchingReceiver& matchingReceiver_;
  SendQueue& owner_;
  uint32_t openRequests_ = 0;
};

/// Follows the address of a queue pair whose device matches tags.
struct MatchingTerms {
  uint32_t fetches;
  uint32_t reserved;
};
static_assert(sizeof(MatchingTerms) == 8);

/// Polls a receive queue that matches tags, and hands each link its matches and its whole messages.
class MatchingReceiver {
 public:
  /// What the device would do with these options, for an operator.
  static std::string describe(const TagAbilities& abilities, const Options& options);

  DirectPath& directPath() const { return path_; }
  DeviceTagList& list() { return list_; }
  /// Frees the message that has partly come, if there is one.
  void dropPartial(TagChannel& channel);

  /// Stands for the peer that sent a message, of which `start` is the beginning. 0 is nobody.
  virtual uint64_t senderOf(TagCqe cqe, Bytes start) const = 0;
  uint64_t senderOfMatch(TagCqe start) const { return senderOf(start, bytesOf(start.header())); }
  /// Null if it has gone.
  virtual TagChannel* channelOf(uint64_t sender) const = 0;

 protected:
  MatchingReceiver(DirectPath& path, const TagAbilities& abilities)
      : path_(path), list_(*this, abilities.entries), entries_(abilities.entries) {}
  ~MatchingReceiver() = default;

  /// Opens the path, or says why the device cannot match tags.
  Status openMatching();
  /// Whether a link with that MTU can use the queue.
  Status checkMtu(const PortAddress& port) const;
  bool pollMatching();
  virtual void onFailedReceive(TagCqe /*cqe*/) {}

 private:
  /// What one CQE has brought. Without strides it is a whole message.
  struct Fragment {
    MutableBytes bytes{};
    bool sound = false;
    bool first = true;
    bool last = true;
  };

  /// Null unless it has a link.
  TagChannel* linked(uint64_t sender) const;
  void onMatch(TagCqe cqe);
  void onBuffer(TagCqe cqe);
  Fragment takeFragment(TagCqe cqe, StridedQueue::Slots& spent);
  void onFirstFragment(TagCqe cqe, const Fragment& fragment);
  void onLaterFragment(TagCqe cqe, const Fragment& fragment);
  bool mayStartMessage(TagChannel& channel, bool tagged);
  void deliver(TagChannel& channel, TagCqe cqe, MutableBytes message);
  void reject(TagChannel& channel);

  DirectPath& path_;
  DeviceTagList list_;
  const uint32_t entries_;
  Reassembly reassembly_;
  alignas(8) std::byte scattered_[Cqe::kMostScatteredBytes] = {};
};

}  // namespace errand::detail::mlx5
