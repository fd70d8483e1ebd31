#pragma once

#include <errand/transport/mlx5/completion_queue.h>
#include <errand/transport/mlx5/wqe_ring.h>
#include <errand/transport/rdma/device_context.h>
#include <errand/transport/rdma/window.h>

namespace errand::detail::mlx5 {

class DirectPath;

/// A key that a UMR WQE can point at pieces of other keys: a window, which has room for four, or a larger one
/// made through DEVX.
struct IndirectKey {
  struct Destroy {
    void operator()(mlx5dv_mkey* key) const { mlx5dv_destroy_mkey(key); }
  };

  uint32_t value() const { return window ? window->rkey : large->rkey; }

  Owned<ibv_mw> window;
  std::unique_ptr<mlx5dv_mkey, Destroy> large;
};

/// The queue pair whose WQEs grant and revoke a device's indirect keys, for RC and DC alike. It sends
/// nothing, so no peer can hold it up. Every bind has a fresh address, so a key can be used again at once.
class KeyQueue final : Binder, Immovable {
 public:
  explicit KeyQueue(DirectPath& path);

  bool available() const { return available_; }
  /// It opens on that route if it is not open. Null if it cannot.
  Binder* binderOn(const Route& route);
  /// For a send CQE of no other queue pair.
  void onCompletion(Cqe cqe);
  void closeIfIdle();

 private:
  class BoundKey;
  /// Binding a key, or invalidating it.
  struct Step : Listed<Step> {
    explicit Step(BoundKey& of) : key(of) {}

    BoundKey& key;
  };

  size_t maxPieces() const override;
  std::unique_ptr<Window> bind(std::vector<Pinned> pieces, Rights rights, KeyLedger& ledger,
                               KernelAllowance& allowance) override;
  Status open(const Route& route);
  std::optional<IndirectKey> take(bool large, KernelAllowance& allowance);
  void postWaiting();
  /// The keys that it had work for are destroyed.
  void close();

  DirectPath& path_;
  DeviceContext& context_;
  bool available_;
  bool hasLarge_ = true;
  /// The device has been seen to bind a key of that size.
  bool smallProven_ = false;
  bool largeProven_ = false;
  TimePoint openAgainAt_;
  std::vector<IndirectKey> idleSmall_;
  std::vector<IndirectKey> idleLarge_;
  SlotPool tables_;
  Owned<ibv_qp> pair_;
  WqeRing queue_;
  List<Step> waiting_;
  List<Step> posted_;
  uint32_t outstanding_ = 0;
};

}  // namespace errand::detail::mlx5
