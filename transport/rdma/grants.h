#pragma once

#include <errand/transport/rdma/device_context.h>
#include <errand/transport/rdma/window.h>

namespace errand::detail {

/// A rail that is ready to be read through.
struct RailView {
  SendQueue* sendQueue;
  uint8_t number = 0;
  uint16_t generation = 0;
  uint32_t gigabits = 1;
};

/// The keys that one link has given its peer. Stable memory gets windows where the card has them, and all
/// else a registration for each grant.
class Grants : Immovable {
 public:
  static constexpr size_t kMaxRails = 16;
  /// Less than this is not striped.
  static constexpr size_t kMinStripedBytes = 512 << 10;

  explicit Grants(SendQueue& messages);
  ~Grants() { endAll(); }

  bool holdsFrames() const { return ledger_.pendingBinds > 0; }

  /// As for a link, dealt out among `rails` by their rates. The first of those takes what is not striped.
  /// Null with no error means that copying would be cheaper.
  Result<std::unique_ptr<MemoryGrant>> expose(const Exposure& exposure, std::span<const RailView> rails,
                                              std::vector<RemoteRegion>& regions);
  Result<std::unique_ptr<MemoryGrant>> exposeRegion(Bytes bytes, Rights rights);

  /// Tells the oldest revocation of its end, if that has come.
  bool finishOne() { return !revocations_.empty() && finishOldest(); }
  void forget(const Completion& completion);
  /// End the rights at once, though the grants live on.
  void endOn(uint8_t rail);
  void endAll(TimePoint deadline = kNever);

 private:
  class Grant;
  class Cursor;
  /// One key: a window, or else a registration of its own.
  struct Part {
    RegionKey key{};
    std::unique_ptr<Window> window = nullptr;
    std::shared_ptr<Region> region = nullptr;
  };
  struct Revocation {
    Completion* completion;
    /// Null once it has been destroyed.
    Grant* grant;
  };

  const RailView& nextRail(std::span<const RailView> rails, size_t sizeBytes);
  Result<Part> grantSome(SendQueue& through, Cursor cursor, size_t mostBytes, KernelAllowance& allowance);
  Result<Part> registerFor(MemoryDomain& memory, Bytes bytes, DeviceKind* device, Rights rights, bool strict);
  Binder* binderOf(SendQueue& sendQueue) const;
  bool finishOldest();

  Loop& loop_;
  KeyLedger ledger_;
  List<Grant> grants_;
  std::vector<Revocation> revocations_;
  /// When each rail would be done with what it has been dealt, and when the last stripe would start.
  std::array<uint64_t, kMaxRails> busyUntil_{};
  uint64_t clock_ = 0;
};

}  // namespace errand::detail
