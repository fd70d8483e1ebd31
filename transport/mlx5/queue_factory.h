// The queues of an mlx5 device, whether verbs or DEVX makes them. The data path sees only their layouts.
#pragma once

#include <errand/transport/rdma/data_path.h>

namespace errand::detail::mlx5 {

class DirectPath;

struct SendLayout {
  uint32_t qpNumber = 0;
  std::byte* blocks = nullptr;
  /// A power of two, or 0 if there is no send queue.
  uint32_t blockCount = 0;
  uint32_t* record = nullptr;
  void* doorbell = nullptr;
  /// The size of each half of that register, or 0 if it takes no BlueFlame copies.
  uint32_t doorbellHalfBytes = 0;
};

struct ReceiveLayout {
  std::byte* entries = nullptr;
  /// Both are powers of two.
  uint32_t entryCount = 0;
  uint32_t entryBytes = 0;
  uint32_t* record = nullptr;
};

/// An RC queue pair or a DC initiator. It starts in the reset state.
class Qp : Immovable {
 public:
  enum class Role : uint8_t {
    Connection,
    /// It has no send queue, so that the device can use it to fetch a rendezvous.
    Fetcher,
    Initiator,
    /// Its work changes the tag list, and completes among the receives.
    TagCommands,
  };

  virtual ~Qp() = default;

  uint32_t number() const { return layout_.qpNumber; }
  const SendLayout& layout() const { return layout_; }
  /// As `modifyQp`.
  virtual Status modify(const ibv_qp_attr& attributes, int mask, std::string_view action) = 0;

 protected:
  SendLayout layout_;
};

/// A DC target, ready to receive.
class DcTarget : Immovable {
 public:
  virtual ~DcTarget() = default;

  uint32_t number = 0;
  /// The device fetches the rendezvous that it matches there.
  bool fetches = false;
};

// Duplicates and packets for closed links can use up the buffers, so a sender soon tries again.
inline constexpr uint8_t kTargetNotReadyWait = 14;  // 1.3 ms.

/// Owns a path's shared receive queue, and makes what receives into it. It outlives those.
class QueueFactory : Immovable {
 public:
  virtual ~QueueFactory() = default;

  const ReceiveLayout& receiveLayout() const { return receiveLayout_; }
  /// Its ring has about that many blocks. `owner`, if there is one, hears of its errors and its last WQE.
  virtual Result<std::unique_ptr<Qp>> createQp(Qp::Role role, const Route& route, uint32_t blocks,
                                               SendQueue* owner) = 0;
  virtual Result<std::unique_ptr<DcTarget>> createTarget(const Route& route, uint64_t key) = 0;

 protected:
  ReceiveLayout receiveLayout_;
};

}  // namespace errand::detail::mlx5
