#include "tag_list.h"

#include <algorithm>
#include <bit>

#include "report.h"

namespace nic {

const char* ListOperation::decode(Bytes body) {
  constexpr uint8_t kReportsCount = 1 << 6;
  constexpr uint8_t kWantsCqe = 1 << 7;
  if (body.size() < sizeof(mlx5_wqe_tm_seg)) return "it is too short for a list operation";
  auto segment = load<mlx5_wqe_tm_seg>(body.data());
  if (segment.opcode >> 4 > kRemove) return "no such list operation";
  kind = static_cast<Kind>(segment.opcode >> 4);
  wantsCqe = (segment.flags & kWantsCqe) != 0;
  reportsCount = (segment.flags & kReportsCount) != 0;
  count = be16toh(segment.sw_cnt);
  index = be16toh(segment.index);
  tag = segment.append_tag;
  mask = segment.append_mask;
  if (kind != kAppend) return nullptr;
  if (body.size() != sizeof(segment) + sizeof(mlx5_wqe_data_seg))
    return "a tag takes exactly one data segment";
  buffer = decodeSegment(&body[sizeof(segment)]);
  if (buffer.key == MLX5_INVALID_LKEY) buffer = {};
  return nullptr;
}

// The kernel rounds the size up so that there is always a spare entry for the last tag to point to.
TagList::TagList(uint32_t maxTags, std::shared_ptr<CompletionQueue> cq, uint32_t userIndex)
    : cq_(std::move(cq)), userIndex_(userIndex), entries_(std::bit_ceil(maxTags + 1)) {}

TagList::~TagList() { counters.tags -= listed_.size(); }

const char* TagList::problemWith(const ListOperation& operation) const {
  if (operation.reportsCount &&
      uint16_t(operation.count - softwareCount_) > uint16_t(deviceCount_ - softwareCount_)) {
    return "reports a count of unexpected messages that goes back, or is ahead of the device's";
  }
  if (operation.kind == ListOperation::kSync) return nullptr;
  if (operation.index >= entries_.size()) return "names an entry outside the list";
  State state = entries_[operation.index].state;
  if (operation.kind == ListOperation::kRemove) {
    return state == State::kFree ? "removes a tag that was never appended, or has been removed" : nullptr;
  }
  bool inUse = state == State::kListed || state == State::kFilling || operation.index == nextEntry_;
  return inUse ? "names an entry in use as the next: the list is full, or its links are wrong" : nullptr;
}

bool TagList::execute(const ListOperation& operation, uint32_t qpNumber, uint16_t wqeIndex) {
  if (const char* problem = problemWith(operation)) {
    violation("QP %#x: list operation %u %s", qpNumber, wqeIndex, problem);
    return false;
  }
  Completion completion{.kind = MLX5_CQE_NO_PACKET, .wqeIndex = wqeIndex, .tagEvent = kSynced};
  bool succeeded = true;
  if (operation.kind == ListOperation::kAppend) {
    completion.tagEvent = kAppended;
    completion.tagIndex = nextEntry_;
    append(operation);
  } else if (operation.kind == ListOperation::kRemove) {
    completion.tagEvent = kRemoved;
    completion.tagIndex = operation.index;
    succeeded = remove(operation.index);
  } else {
    ++counters.tagSyncs;
  }
  if (operation.reportsCount) softwareCount_ = operation.count;
  activateIfInStep();

  mlx5_tm_cqe result{};
  result.success = succeeded ? htobe32(MLX5_TMC_SUCCESS) : 0;
  result.hw_phase_cnt = htobe16(deviceCount_);
  completion.tagHeader = {reinterpret_cast<const uint8_t*>(&result), sizeof(ibv_tmh)};
  if (operation.wantsCqe) complete(qpNumber, completion);
  return true;
}

void TagList::append(const ListOperation& operation) {
  entries_[nextEntry_] = {State::kListed, false, operation.tag, operation.mask, operation.buffer};
  listed_.push_back(std::exchange(nextEntry_, operation.index));
  ++counters.tagAppends;
  ++counters.tags;
}

bool TagList::remove(uint16_t index) {
  if (std::erase(listed_, index) == 0) {
    ++counters.tagRemovesFailed;
    return false;
  }
  entries_[index].state = State::kFree;
  ++counters.tagRemoves;
  --counters.tags;
  return true;
}

// The inactive tags are always the newest.
void TagList::activateIfInStep() {
  if (softwareCount_ != deviceCount_) return;
  for (auto index = listed_.rbegin(); index != listed_.rend() && !entries_[*index].active; ++index) {
    entries_[*index].active = true;
  }
}

std::shared_ptr<TagMatch> TagList::match(uint32_t qpNumber, Bytes message) {
  uint64_t tag = load<ibv_tmh>(message.data()).tag;
  auto found = std::ranges::find_if(listed_, [&](uint16_t index) {
    const Entry& entry = entries_[index];
    return entry.active && ((entry.tag ^ tag) & entry.mask) == 0;
  });
  if (found == listed_.end()) return nullptr;
  auto match = std::make_shared<TagMatch>(*this, *found, qpNumber, message);
  listed_.erase(found);
  ++counters.tagMatches;
  --counters.tags;
  return match;
}

void TagList::countUnexpected() {
  if (++deviceCount_ == softwareCount_)
    violation("65536 unexpected messages have come since the last report");
}

void TagList::uncountUnexpected() {
  --deviceCount_;
  activateIfInStep();
}

TagMatch::TagMatch(TagList& list, uint16_t index, uint32_t qpNumber, Bytes message)
    : list_(list), index_(index), qpNumber_(qpNumber) {
  std::memcpy(header_, message.data(), sizeof(header_));
  list_.entries_[index_].state = TagList::State::kFilling;
}

TagMatch::~TagMatch() { list_.entries_[index_].state = TagList::State::kConsumed; }

void TagMatch::announce() {
  if (std::exchange(announced_, true)) return;
  list_.complete(
      qpNumber_,
      {.kind = MLX5_CQE_NO_PACKET, .tagEvent = kConsumed, .tagIndex = index_, .tagHeader = header_});
}

void TagMatch::finish(Completion completion, TagEvent event) {
  completion.tagEvent = announced_ ? kExpected : event;
  completion.tagIndex = index_;
  if (!announced_) completion.tagHeader = header_;
  list_.complete(qpNumber_, completion);
}

void TagMatch::cancel() {
  announce();
  list_.complete(qpNumber_, {.kind = MLX5_CQE_RESP_SEND, .tagEvent = kCancelled, .tagIndex = index_});
}

}  // namespace nic
