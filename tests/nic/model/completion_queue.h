#pragma once

#include <infiniband/mlx5dv.h>

#include <memory>
#include <optional>
#include <vector>

#include "base.h"
#include "event_queue.h"

namespace nic {

/// The content of a CQE, in host order.
struct Completion {
  static constexpr uint32_t kFirst = 1U << 29;
  static constexpr uint32_t kLast = 1U << 30;
  static constexpr uint32_t kFiller = 1U << 31;

  uint8_t kind = MLX5_CQE_REQ;
  uint8_t wqeOpcode = 0;
  uint8_t syndrome = 0;  // For the two error kinds.
  bool solicited = false;
  bool global = false;
  uint16_t wqeIndex = 0;
  uint16_t sourceLid = 0;
  uint32_t sourceQp = 0;
  uint32_t length = 0;
  uint32_t strideFlags = 0;  // These three are for a multi-packet queue.
  uint16_t stride = 0;
  Bytes sourceGid = {};
  uint32_t immediate = 0;  // Stays big-endian.
  Bytes scattered = {};    // A payload that goes in the CQE instead of its buffer.
  uint8_t tagEvent = 0;    // See tag_list.h.
  uint16_t tagIndex = 0;
  Bytes tagHeader = {};  // Goes at the start, so that a payload can only go in the first half of 128 bytes.
};

class CompletionQueue {
 public:
  struct Layout {
    uint8_t* ring;
    uint32_t* records;
    uint32_t entries;
    uint32_t entryBytes;
    bool ignoreOverrun;
  };

  CompletionQueue(uint32_t number, uint64_t handle, const Layout& layout, uint32_t firstIndex,
                  std::shared_ptr<EventQueue> channel, EventQueue& asyncEvents);
  CompletionQueue(const CompletionQueue&) = delete;
  ~CompletionQueue();

  uint32_t number() const { return number_; }

  /// The longest payload that fits in an entry.
  uint32_t scatterBytes() const { return layout_.entryBytes / 2; }

  /// Prepares an entry, which the client sees after publish().
  void add(uint32_t qpNumber, uint32_t userIndex, const Completion& completion);

  /// Writes the prepared entries. Returns false if that has just overflowed the queue, which is final.
  bool publish();

  /// The arming command in the doorbell record, if the client has ever written one.
  std::optional<uint32_t> armRecord() const;

  /// The command that arm() was last given.
  std::optional<uint32_t> armCommand() const { return armCommand_; }
  void arm(uint32_t command);

  /// Raises an event if the queue is armed and has entries past the index that it was armed with.
  void notify();

  ib_uverbs_destroy_cq_resp eventsReported() const { return reported_; }

 private:
  struct Entry {
    uint8_t firstHalf[64];  // Present only in 128-byte entries.
    mlx5_cqe64 cqe;
    bool hasFirstHalf;
    bool wakes;  // Solicited, or an error.
  };
  enum class Armed { kNo, kSolicited, kAny };

  uint32_t number_;
  uint64_t handle_;
  Layout layout_;
  std::shared_ptr<EventQueue> channel_;
  EventQueue& asyncEvents_;
  ib_uverbs_destroy_cq_resp reported_{};

  std::vector<Entry> prepared_;
  uint64_t produced_;
  uint64_t solicitedEnd_ = 0;  // Just past the last entry that wakes.
  bool overflowed_ = false;

  std::optional<uint32_t> armCommand_;
  Armed armed_ = Armed::kNo;
  uint32_t eventsRaised_ = 0;
};

}  // namespace nic
