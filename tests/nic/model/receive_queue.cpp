#include "receive_queue.h"

#include <infiniband/mlx5dv.h>

#include <algorithm>

#include "report.h"

namespace nic {

ReceiveQueue::ReceiveQueue(std::shared_ptr<Domain> domain, const Layout& layout, uint16_t firstIndex)
    : domain_(std::move(domain)), layout_(layout), fetched_(firstIndex) {
  *layout_.record = htobe32(firstIndex);
}

uint16_t ReceiveQueue::posted() {
  uint16_t count = readRecord(layout_.record) - fetched_;
  if (count > layout_.entries && !broken_) {
    violation("%u buffers are posted to a receive queue of %u", count, layout_.entries);
    broken_ = true;
  }
  return broken_ ? 0 : count;
}

const uint8_t* ReceiveQueue::entry(uint32_t index) const {
  return layout_.ring + (index & (layout_.entries - 1)) * layout_.entryBytes;
}

ReceiveWqe ReceiveQueue::decode(uint16_t index, size_t headerBytes) const {
  ReceiveWqe wqe{index, {}};
  for (size_t at = headerBytes; at < layout_.entryBytes; at += sizeof(mlx5_wqe_data_seg)) {
    Segment segment = decodeSegment(entry(index) + at);
    if (segment.key == MLX5_INVALID_LKEY) break;
    wqe.segments.push_back(segment);
  }
  return wqe;
}

std::optional<ReceiveWqe> OwnReceiveQueue::take() {
  if (posted() == 0) return std::nullopt;
  return decode(fetched_++, 0);
}

void OwnReceiveQueue::reset() {
  fetched_ = 0;
  broken_ = false;
}

SharedReceiveQueue::SharedReceiveQueue(uint64_t handle, std::shared_ptr<Domain> domain, const Layout& layout,
                                       const Settings& settings, EventQueue& asyncEvents,
                                       std::unique_ptr<TagList> tags, Shape shape)
    : ReceiveQueue(std::move(domain), layout, settings.counterStart),
      handle_(handle),
      settings_(settings),
      asyncEvents_(asyncEvents),
      claimed_(layout.entries),
      random_(settings.seed),
      tags_(std::move(tags)),
      primed_(tags_ == nullptr),
      shape_(std::move(shape)) {}

SharedReceiveQueue::~SharedReceiveQueue() { asyncEvents_.forget(&eventsReported_); }

void SharedReceiveQueue::fetch() {
  if (shape_.cyclic) head_ = fetched_ & (layout_.entries - 1);
  if (head_ >= layout_.entries || claimed_[head_]) {
    violation("a shared receive queue leads to slot %u, which is %s", head_,
              head_ >= layout_.entries ? "outside it" : "in use");
    broken_ = true;
    return;
  }
  claimed_[head_] = true;
  counters.cyclicReceives += shape_.cyclic ? 1 : 0;
  fetchedAhead_.push_back(decode(shape_.cyclic ? fetched_ : head_, sizeof(mlx5_wqe_srq_next_seg)));
  head_ = be16toh(load<mlx5_wqe_srq_next_seg>(entry(head_)).next_wqe_index);
  ++fetched_;
}

bool SharedReceiveQueue::primed() {
  constexpr uint16_t kFirstBuffers = 33;
  primed_ = primed_ || posted() >= kFirstBuffers;
  if (!primed_)
    explain("a tag-matching queue has %u of the %u buffers that it needs to start", posted(), kFirstBuffers);
  return primed_;
}

std::optional<ReceiveWqe> SharedReceiveQueue::take() { return strided() ? takeStride() : takeEntry(); }

void SharedReceiveQueue::release(const ReceiveWqe& wqe) {
  if (!strided() || wqe.stride + 1U == shape_.strides) claimed_[wqe.index & (layout_.entries - 1)] = false;
}

uint64_t SharedReceiveQueue::freeStrides() {
  return (posted() + fetchedAhead_.size()) * shape_.strides +
         (striding_ ? shape_.strides - striding_->stride : 0);
}

std::optional<ReceiveWqe> SharedReceiveQueue::takeStride() {
  if (!striding_) striding_ = takeEntry();
  if (!striding_ || broken_) return std::nullopt;
  uint16_t stride = striding_->stride++;
  // Read again, so that an entry that software takes back too early shows.
  Segment segment = decodeSegment(entry(striding_->index) + (1 + stride) * sizeof(mlx5_wqe_data_seg));
  if (stride >= striding_->segments.size() || segment.length != shape_.strideBytes ||
      segment.address != striding_->segments[stride].address) {
    violation("stride %u of receive WQE %u has changed, or is not of %u bytes", stride, striding_->index,
              shape_.strideBytes);
    broken_ = true;
    return std::nullopt;
  }
  ReceiveWqe claimed{striding_->index, {segment}, stride};
  if (striding_->stride == shape_.strides) striding_.reset();
  return claimed;
}

std::optional<ReceiveWqe> SharedReceiveQueue::takeEntry() {
  if (!primed()) return std::nullopt;
  while (fetchedAhead_.size() < std::max<uint64_t>(settings_.srqReorder, 1) && posted() != 0) fetch();
  if (fetchedAhead_.empty()) return std::nullopt;
  random_ = random_ * 6364136223846793005 + 1;
  std::swap(fetchedAhead_[(random_ >> 33) % fetchedAhead_.size()], fetchedAhead_.back());
  ReceiveWqe wqe = std::move(fetchedAhead_.back());
  fetchedAhead_.pop_back();
  if (posted() + fetchedAhead_.size() < limit_) {
    limit_ = 0;
    asyncEvents_.push(handle_, IBV_EVENT_SRQ_LIMIT_REACHED, &eventsReported_);
  }
  return wqe;
}

void SharedReceiveQueue::setLimit(uint32_t limit) {
  require(limit < layout_.entries, EINVAL, "the limit exceeds the queue");
  limit_ = limit;
}

ib_uverbs_query_srq_resp SharedReceiveQueue::query() const {
  return {layout_.entries - 1, layout_.entryBytes / 16 - 1, limit_, 0};
}

}  // namespace nic
