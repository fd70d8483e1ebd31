#pragma once

#include <rdma/ib_user_verbs.h>

#include <memory>
#include <optional>
#include <vector>

#include "domain.h"
#include "event_queue.h"
#include "settings.h"
#include "tag_list.h"

namespace nic {

/// A posted buffer that the device has claimed for a message.
struct ReceiveWqe {
  uint16_t index;  // What its CQE reports.
  std::vector<Segment> segments;
};

/// Where the messages to a queue pair find their buffers.
class ReceiveQueue {
 public:
  struct Layout {
    const uint8_t* ring;
    uint32_t* record;
    uint32_t entries;
    uint32_t entryBytes;
  };

  ReceiveQueue(std::shared_ptr<Domain> domain, const Layout& layout, uint16_t firstIndex);
  ReceiveQueue(const ReceiveQueue&) = delete;
  virtual ~ReceiveQueue() = default;

  const Domain& domain() const { return *domain_; }
  const Layout& layout() const { return layout_; }

  /// Claims a buffer, if one is posted.
  virtual std::optional<ReceiveWqe> take() = 0;

  /// Gives up the claim on a buffer that has completed, or whose queue pair has gone.
  virtual void release(const ReceiveWqe&) {}

 protected:
  /// Buffers posted and not yet fetched.
  uint16_t posted();
  const uint8_t* entry(uint32_t index) const;
  ReceiveWqe decode(uint16_t index, size_t headerBytes) const;

  std::shared_ptr<Domain> domain_;
  Layout layout_;
  uint16_t fetched_;
  bool broken_ = false;  // After a violation, nothing more is taken.
};

/// The cyclic receive queue of one queue pair.
class OwnReceiveQueue final : public ReceiveQueue {
 public:
  using ReceiveQueue::ReceiveQueue;

  std::optional<ReceiveWqe> take() override;
  void reset();
};

/// A shared receive queue, which is a linked list.
class SharedReceiveQueue final : public ReceiveQueue {
 public:
  SharedReceiveQueue(uint64_t handle, std::shared_ptr<Domain> domain, const Layout& layout,
                     const Settings& settings, EventQueue& asyncEvents, std::unique_ptr<TagList> tags);
  ~SharedReceiveQueue() override;

  std::optional<ReceiveWqe> take() override;
  void release(const ReceiveWqe& wqe) override { claimed_[wqe.index] = false; }

  /// Null unless the queue matches tags.
  TagList* tags() const { return tags_.get(); }

  /// Whether it takes messages yet. One that matches tags needs 33 buffers to start.
  bool primed();

  /// Asks for one event when fewer buffers than this remain.
  void setLimit(uint32_t limit);
  ib_uverbs_query_srq_resp query() const;
  uint32_t eventsReported() const { return eventsReported_; }

 private:
  void fetch();

  uint64_t handle_;
  const Settings& settings_;
  EventQueue& asyncEvents_;
  uint32_t eventsReported_ = 0;
  uint32_t limit_ = 0;
  uint16_t head_ = 0;
  std::vector<bool> claimed_;
  std::vector<ReceiveWqe> fetchedAhead_;  // More than one only with srq_reorder.
  uint64_t random_;
  std::unique_ptr<TagList> tags_;
  bool primed_;
};

}  // namespace nic
