#pragma once

#include <errand/transport/shm/peer_memory.h>
#include <errand/transport/system/background.h>

#include <deque>
#include <map>

namespace errand::detail {

/// Copies from the peer's device memory into this side's. The reads that are waiting go to the device as one
/// batch.
class ShmDeviceReads final : Job, Immovable {
 public:
  static constexpr size_t kMaxBatchBytes = 256 << 20;

  ShmDeviceReads(Loop& loop, ShmPeerMemory& peer) : loop_(loop), peer_(peer) {}
  ~ShmDeviceReads() { close(); }

  void add(const ShmRead& read, DeviceKind& device);
  /// A copy cannot be stopped, so these wait for one that is under way.
  void abandon(Completion& completion);
  void close();

  /// Why the peer's device memory could not be opened, if that has happened.
  const Status& refusal() const { return refusal_; }

 private:
  struct Read : ShmRead {
    DeviceKind* device;
    Status status{};
  };
  struct Opened {
    Result<SharedBuffer> memory;
    bool used = true;
  };

  void run() override;
  void startBatch();
  void finishBatch();
  Result<SharedBuffer> sourceOf(const Read& read);
  Result<SharedBuffer> open(DeviceKind& device, const DeviceKind::PeerHandle& handle);
  void closeIdle();

  Loop& loop_;
  ShmPeerMemory& peer_;
  std::deque<Read> waiting_;
  std::deque<Read> batch_;
  std::vector<SharedBuffer> sources_;  // Keeps open what the batch reads.
  Background::Step step_;
  std::string busAddress_;                                        // Of the batch's device.
  std::map<std::pair<std::string, std::string>, Opened> opened_;  // By this side's device, and handle.
  Calling<Timer, ShmDeviceReads, &ShmDeviceReads::closeIdle> idleTimer_{*this};
  Status refusal_;
};

}  // namespace errand::detail
