// Memory windows of type 2B, which work only through the queue pair that bound them.
#pragma once

#include <errand/transport/rdma/device_context.h>
#include <errand/transport/rdma/window.h>

#include <deque>

namespace errand::detail {

/// The windows of one device that are not bound. Making one takes a command to its firmware, so they are
/// kept.
class WindowPool : Immovable {
 public:
  explicit WindowPool(DeviceContext& context);

  bool available() const { return most_ > 0; }
  /// A window, and the key to bind it with, which is none of `seized`. Null if there is none to be had.
  std::pair<Owned<ibv_mw>, uint32_t> take(const std::unordered_set<uint32_t>& seized,
                                          KernelAllowance& allowance);
  void giveBack(Owned<ibv_mw> window) { idle_.push_back(std::move(window)); }
  void destroy(Owned<ibv_mw> window);

 private:
  DeviceContext& context_;
  size_t most_;
  size_t made_ = 0;
  std::deque<Owned<ibv_mw>> idle_;
};

/// Binds and invalidates windows through one send queue. Its windows keep it alive, and go before that does.
class WindowBinder final : public Binder, public std::enable_shared_from_this<WindowBinder>, Immovable {
 public:
  WindowBinder(WindowPool& pool, SendQueue& sendQueue) : pool_(pool), sendQueue_(sendQueue) {}

  size_t maxPieces() const override { return 1; }
  std::unique_ptr<Window> bind(std::vector<Pinned> pieces, Rights rights, KeyLedger& ledger,
                               KernelAllowance& allowance) override;

  /// Some of the send queue's work has ended.
  void onCompleted() {
    if (!waiting_.empty() || !pushed_.empty()) advance();
  }

 private:
  class BoundWindow;
  /// Binding a window, or invalidating it.
  struct Step : Listed<Step> {
    explicit Step(BoundWindow& of) : window(of) {}

    BoundWindow& window;
    ibv_send_wr request{};
    /// Of its work on the send queue, or 0 until it has some.
    uint64_t end = 0;
  };

  void start(Step& step);
  void advance();

  WindowPool& pool_;
  SendQueue& sendQueue_;
  List<Step> waiting_;
  List<Step> pushed_;
};

}  // namespace errand::detail
