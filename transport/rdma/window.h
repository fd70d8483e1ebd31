// Keys that are granted and revoked by work request, over lasting registrations.
#pragma once

#include <errand/transport/rdma/fresh_addresses.h>
#include <errand/transport/rdma/region.h>

#include <unordered_set>
#include <vector>

namespace errand::detail {

class SendQueue;

/// What the windows of one link share.
struct KeyLedger : Immovable {
  KeyLedger(SendQueue& messages, uint64_t random) : messageQueue(&messages), addresses(random) {}

  /// Woken when a window has been bound, or has gone. No window outlasts it.
  SendQueue* const messageQueue;
  /// While there are any, no frame may leave, since it might carry a key that does not work yet.
  uint32_t pendingBinds = 0;
  FreshAddresses addresses;
  /// Keys that were taken from the peer without its agreement. It may yet use them, so a window that cannot
  /// have a fresh address must never have one of these.
  std::unordered_set<uint32_t> seizedKeys;
  /// There have been more of those than can be kept.
  bool seizedTooMany = false;
  /// Once the link is closing, no window waits for the peer beyond this.
  TimePoint deadline = kNever;
};

/// A peer's right to some pinned memory. It has ended once this is destroyed, which may block briefly.
class Window : Immovable {
 public:
  virtual ~Window() { releaseFrames(); }

  /// The peer has finished with it.
  virtual void startInvalidating() = 0;
  bool gone() const { return gone_; }
  /// Without a rail.
  const RegionKey& key() const { return key_; }

 protected:
  /// It holds the link's frames back from the start.
  Window(KeyLedger& ledger, std::vector<Pinned> pieces, Rights rights);

  void releaseFrames();
  /// Also lets go of the memory.
  void markGone();

  KeyLedger& ledger_;
  std::vector<Pinned> pieces_;
  RegionKey key_;

 private:
  bool holdsFrames_ = true;
  bool gone_ = false;
};

class Binder {
 public:
  /// That one window can cover.
  virtual size_t maxPieces() const = 0;
  /// Starts to bind a window to the first of `pieces`, or to more of them. Null if there is none to be had.
  virtual std::unique_ptr<Window> bind(std::vector<Pinned> pieces, Rights rights, KeyLedger& ledger,
                                       KernelAllowance& allowance) = 0;

 protected:
  ~Binder() = default;
};

}  // namespace errand::detail
