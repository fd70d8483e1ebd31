#pragma once

#include <errand/transport/rdma/cards.h>
#include <errand/transport/rdma/grants.h>
#include <errand/transport/rdma/path_trial.h>
#include <errand/transport/rdma/remote_operations.h>
#include <errand/transport/transport.h>

namespace errand::detail {

/// The further queue pairs of one link, on any of its hosts' ports, which only read. They are opened when
/// large transfers flow, by frames on the link that docs/wire-format.md describes. A rail that fails takes
/// its keys with it, and its reads end as Stale.
class Rails final : Timer, Immovable {
 public:
  /// Of those frames. No protocol uses it.
  static constexpr FrameTag kTag = 0xffffff7f;

  /// `messages` is the link's own send queue, which is rail 0, and `first` is its path.
  Rails(Cards& cards, const LinkRequest& request, const Path& first, SendQueue& messages, Grants& grants);
  ~Rails();

  /// Those that can carry `exposure`, at least one. It also has more opened, if that is due.
  std::span<const RailView> choose(const Exposure& exposure);
  /// False if the key's rail is not open.
  bool tryRead(const RemoteOperations::Operation& operation);
  /// Tells the oldest operation of its end, if that has come. `first` has those of rail 0.
  bool finishOne(RemoteOperations& first);
  void abandon(const Completion& completion, TimePoint deadline);

  /// False if the frame is malformed.
  bool onFrame(Bytes frame);
  /// Sends the frames that are due, as far as the link has room.
  void sendFrames(Link& link);
  void close();

  /// With rail 0.
  size_t ready() const;

 private:
  class Rail;
  enum class Kind : uint8_t { AskPorts = 1, Ports, Open, Opened, Down };
  struct Head {
    Kind kind;
    /// For Ports, the most rails that the listener takes.
    uint8_t rail;
    uint16_t generation;
    uint32_t reserved = 0;
  };

  static ByteVector frameOf(Head head, Bytes first = {}, Bytes second = {});
  Rail& railAt(uint8_t number);
  void reviewIfDue();
  void postpone(const Path& path);
  void openMore(Bytes peerPorts, size_t peerMostRails);
  void accept(Rail& rail, Bytes body);
  /// Connects the rails that wait for a neighbour.
  void run() override;

  Cards& cards_;
  Loop& loop_;
  const Address local_;
  const bool dialling_;
  const size_t mostRails_;
  const Path& first_;
  SendQueue& messages_;
  Grants& grants_;
  /// By number, from 1. Each outlives its queue pairs, since operations may still wait to be reported.
  std::vector<std::unique_ptr<Rail>> rails_;
  std::vector<RailView> views_;
  TimePoint reviewAt_;
  /// Pairs that did not open for this link, through no fault of the path between them.
  PathFailures postponed_;
  bool portsDue_ = false;
};

}  // namespace errand::detail
