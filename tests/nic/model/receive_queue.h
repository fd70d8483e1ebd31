#pragma once

#include <rdma/ib_user_verbs.h>

#include <memory>
#include <optional>
#include <vector>

#include "domain.h"
#include "event_queue.h"
#include "settings.h"
#include "tag_list.h"
#include "umem.h"

namespace nic {

/// A posted buffer that the device has claimed for a message.
struct ReceiveWqe {
  uint16_t index;  // What its CQE reports.
  std::vector<Segment> segments;
  uint16_t stride = 0;  // Of a multi-packet entry, this alone is claimed.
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

/// A shared receive queue. Through verbs it is a linked list, with one message in each entry.
class SharedReceiveQueue final : public ReceiveQueue {
 public:
  /// What only DEVX can ask for.
  struct Shape {
    bool cyclic = false;  // The links are ignored, and CQEs count the entries freely.
    bool forDc = false;
    uint32_t strides = 0;
    uint32_t strideBytes = 0;
    std::vector<std::shared_ptr<Umem>> umems = {};
  };
  /// For the initiators with which the device fetches a rendezvous.
  struct DcParameters {
    uint8_t timeout;
    uint8_t mtu;
    uint16_t partitionIndex;
  };

  SharedReceiveQueue(uint64_t handle, std::shared_ptr<Domain> domain, const Layout& layout,
                     const Settings& settings, EventQueue& asyncEvents, std::unique_ptr<TagList> tags,
                     Shape shape);
  ~SharedReceiveQueue() override;

  std::optional<ReceiveWqe> take() override;
  void release(const ReceiveWqe& wqe) override;

  bool forDc() const { return shape_.forDc; }
  bool strided() const { return shape_.strides != 0; }
  uint64_t freeStrides();

  /// Null unless the queue matches tags.
  TagList* tags() const { return tags_.get(); }

  /// Whether it takes messages yet. One that matches tags needs 33 buffers to start.
  bool primed();

  /// Asks for one event when fewer buffers than this remain.
  void setLimit(uint32_t limit);
  ib_uverbs_query_srq_resp query() const;
  uint32_t eventsReported() const { return eventsReported_; }

  bool offloadsRendezvous = false;
  std::optional<DcParameters> dcParameters;

 private:
  void fetch();
  std::optional<ReceiveWqe> takeEntry();
  std::optional<ReceiveWqe> takeStride();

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
  const Shape shape_;
  std::optional<ReceiveWqe> striding_;  // The entry whose strides are being taken, and the next of those.
};

}  // namespace nic
