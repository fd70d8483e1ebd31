// Which tag message goes to which receive. It knows nothing of payloads, links or completions.
#pragma once

#include <errand/protocols/messaging/keyed_queues.h>

namespace errand::detail {

/// Sources are numbered from 1.
inline constexpr uint64_t kAnySource = 0;

struct TagPattern {
  uint64_t tag = 0;
  uint64_t mask = UINT64_MAX;
  uint64_t source = kAnySource;

  bool isExact() const { return mask == UINT64_MAX; }
  bool admits(const QueueKey& message) const {
    return ((message.tag ^ tag) & mask) == 0 && (source == kAnySource || source == message.source);
  }
};

/// The matcher's part of a receive.
struct PostedTag : Keyed<PostedTag> {
  TagPattern pattern;
  uint64_t order = 0;
  bool indexed = false;
};

struct ByArrival;
struct ByTag;
struct ByTagAndSource;

/// The matcher's part of a message that came before its receive.
struct UnexpectedTag : Listed<ByArrival>, Keyed<ByTag>, Keyed<ByTagAndSource> {
  QueueKey envelope{};
};

/// The expected and unexpected queues, under MPI's rule: a message goes to the oldest receive that admits it,
/// and a receive gets the oldest message that it admits. A full mask takes constant time. A partial one scans
/// the waiting messages, and is itself scanned by each message that has no older exact receive.
///
/// Messages mostly come in the order that their receives were posted. So each side tries the other's oldest
/// entry first, and entries are indexed by tag only when that fails.
class TagMatcher : Immovable {
 public:
  TagMatcher(BlockPool& blocks, uint64_t seed)
      : exact_(blocks, seed), byTag_(blocks, seed), byTagAndSource_(blocks, seed) {}

  /// The receive that a message goes to, or null. It stays posted.
  PostedTag* findReceive(const QueueKey& message);
  /// Only if `findMessage` has none for it.
  void add(PostedTag& receive);
  void remove(PostedTag& receive);
  /// Undoes the removal of a receive that has a full mask and any source.
  void restore(PostedTag& receive);

  /// The message that a receive gets, or null.
  UnexpectedTag* findMessage(const TagPattern& pattern);
  /// Only if `findReceive` has none for it.
  void add(UnexpectedTag& message);
  void remove(UnexpectedTag& message);

  size_t receives() const { return receives_; }

 private:
  [[gnu::noinline]] PostedTag* findIndexed(const QueueKey& message) const;
  [[gnu::noinline]] void indexReceives();
  [[gnu::noinline]] void removeIndexed(PostedTag& receive);
  [[gnu::noinline]] UnexpectedTag* search(const TagPattern& pattern);

  List<PostedTag> unindexed_;  // Each is newer than all that are indexed.
  KeyedQueues<PostedTag, PostedTag> exact_;
  List<PostedTag> masked_;
  uint64_t lastOrder_ = 0;
  size_t receives_ = 0;
  size_t indexedReceives_ = 0;
  size_t receivesWithSource_ = 0;  // Of those that are indexed.

  List<UnexpectedTag, ByArrival> messages_;
  UnexpectedTag* firstUnindexed_ = nullptr;
  KeyedQueues<UnexpectedTag, ByTag> byTag_;
  KeyedQueues<UnexpectedTag, ByTagAndSource> byTagAndSource_;
};

}  // namespace errand::detail
