#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "completion_queue.h"
#include "domain.h"

namespace nic {

/// A CQE's `app_op`.
enum TagEvent : uint8_t {
  kConsumed = 0x1,
  kExpected = 0x2,
  kUnexpected = 0x3,
  kNoTag = 0x4,
  kAppended = 0x5,
  kRemoved = 0x6,
  kSynced = 0x7,
  kConsumedMessage = 0xa,
  kHandedBack = 0xb,
  kCancelled = 0xc,
};

/// The body of a WQE that works on a tag list.
struct ListOperation {
  enum Kind : uint8_t { kSync, kAppend, kRemove };

  /// Returns why `body` is malformed, or null.
  const char* decode(Bytes body);

  Kind kind = kSync;
  bool wantsCqe = false;
  bool reportsCount = false;
  uint16_t count = 0;
  uint16_t index = 0;  // The entry to remove, or the one for the append after this.
  uint64_t tag = 0;    // These two stay as they are in memory.
  uint64_t mask = 0;
  Segment buffer;
};

class TagMatch;

/// The tagged buffers of a tag-matching receive queue, and the count that keeps them in step with software.
class TagList {
 public:
  TagList(uint32_t maxTags, std::shared_ptr<CompletionQueue> cq, uint32_t userIndex);
  TagList(const TagList&) = delete;
  ~TagList();

  /// False after a violation.
  bool execute(const ListOperation& operation, uint32_t qpNumber, uint16_t wqeIndex);

  /// Takes the oldest active tag that fits a message, if any.
  std::shared_ptr<TagMatch> match(uint32_t qpNumber, Bytes message);

  /// A message has begun that no tag fitted; such a message has failed, so software will not count it.
  void countUnexpected();
  void uncountUnexpected();

  void complete(uint32_t qpNumber, const Completion& completion) {
    cq_->add(qpNumber, userIndex_, completion);
  }
  const CompletionQueue& cq() const { return *cq_; }

 private:
  friend class TagMatch;

  enum class State { kFree, kListed, kFilling, kConsumed };

  struct Entry {
    State state = State::kFree;
    bool active = false;
    uint64_t tag = 0;
    uint64_t mask = 0;
    Segment buffer;
  };

  const char* problemWith(const ListOperation& operation) const;
  void append(const ListOperation& operation);
  bool remove(uint16_t index);
  void activateIfInStep();

  std::shared_ptr<CompletionQueue> cq_;
  uint32_t userIndex_;
  std::vector<Entry> entries_;
  std::deque<uint16_t> listed_;  // Oldest first.
  uint16_t nextEntry_ = 0;
  uint16_t deviceCount_ = 0;
  uint16_t softwareCount_ = 0;
};

/// A tag that a message has taken. Its entry is in use until this is destroyed.
class TagMatch {
 public:
  TagMatch(TagList& list, uint16_t index, uint32_t qpNumber, Bytes message);
  TagMatch(const TagMatch&) = delete;
  ~TagMatch();

  const Segment& buffer() const { return list_.entries_[index_].buffer; }

  /// Reports the match ahead of the data, unless that has been done.
  void announce();

  /// Writes the last CQE. After announce(), `event` gives way to kExpected.
  void finish(Completion completion, TagEvent event = kConsumedMessage);

  /// The data will never come.
  void cancel();

 private:
  TagList& list_;
  uint16_t index_;
  uint32_t qpNumber_;
  uint8_t header_[sizeof(ibv_tmh)];
  bool announced_ = false;
};

}  // namespace nic
