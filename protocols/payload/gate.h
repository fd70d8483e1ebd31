#pragma once

#include <errand/transport/system/background.h>

namespace errand::detail {

/// Says how much of some memory or file a transfer may use so far: because a copy of a field is still
/// arriving there, or because a device has work to finish first.
class Gate final : Job, Immovable {
 public:
  /// Has a job run at the end of each turn in which the gate changes.
  struct Watch : Listed<Watch> {
    Job* job = nullptr;
  };

  /// A shut one.
  explicit Gate(Loop& loop) : loop_(loop) {}
  /// One that opens when the device is ready.
  static std::shared_ptr<Gate> ofDevice(Loop& loop, DeviceKind& device);

  /// From the start. UINT64_MAX is all.
  uint64_t readyBytes() const { return readyBytes_; }
  /// If this is an error, the rest never will be.
  const Status& status() const { return status_; }
  void watch(Watch& watch, Job& job);

  void advance(uint64_t readyBytes);
  /// Opens it wholly, or fails it.
  void settle(const Status& status);

  /// For a device's: holds back its later work until this has gone. Only the first call does anything.
  Status hold();
  /// Lets that work go on early. It may change the memory, so this fails the gate.
  void letGo();

 private:
  void run() override { settle(step_.status()); }

  Loop& loop_;
  uint64_t readyBytes_ = 0;
  Status status_;
  List<Watch> watches_;
  Background::Step step_;
  DeviceKind* unheld_ = nullptr;
  std::shared_ptr<const void> held_;
};

}  // namespace errand::detail
