#pragma once

#include <errand/transport/rdma/handles.h>
#include <errand/transport/system/poller.h>

#include <optional>
#include <string>
#include <vector>

namespace errand::detail {

/// One opening of a card, and its asynchronous events.
class Device final : Watcher {
 public:
  class Listener {
   public:
    virtual void onAsyncEvent(const ibv_async_event& event) = 0;
    /// The card has failed or been removed.
    virtual void onDeviceLost(const Error& error) = 0;

   protected:
    ~Listener() = default;
  };

  /// Without a poller, events are read only by `readEvents`.
  static Result<std::shared_ptr<Device>> open(ibv_device* found, Poller* poller);
  ~Device() { unwatch(); }

  void readEvents();
  /// Whether it binds windows to a region that was not registered for that, as ConnectX cards do.
  bool bindsAnyRegion() const { return attributes.vendor_id == 0x2c9 && attributes.vendor_part_id >= 0x1011; }
  /// Soft-RoCE checks an access against the region under a window, and not against the window.
  bool ignoresBoundsOfWindows() const { return attributes.vendor_id == 0xffffff || name.starts_with("rxe"); }
  /// The first line of a file in the card's sysfs folder, or empty.
  std::string attribute(std::string_view file) const;
  /// How many levels of the bus it shares with the device at that PCI address.
  size_t closenessTo(const std::string& busAddress);

  std::string name;
  Owned<ibv_context> context;
  ibv_device_attr attributes{};
  /// Negative if it is not known.
  int numaNode = -1;
  Listener* listener = nullptr;
  /// It has reported a fatal error, and must be opened afresh.
  bool broken = false;
  /// Its ports may no longer be what they were when last scanned.
  bool changed = true;
  /// What the transport that opened it found when it checked it.
  std::optional<Status> suitable;

 private:
  void onEvents(uint32_t) override { readEvents(); }
  void lose(const Error& error);

  std::vector<std::pair<std::string, size_t>> closeness_;
};

Status makeNonBlocking(int descriptor);
/// The first line of a small file, or empty.
std::string firstLineOf(const std::string& path);

}  // namespace errand::detail
