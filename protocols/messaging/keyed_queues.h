#pragma once

#include <errand/transport/base/block_pool.h>
#include <errand/transport/base/list.h>

#include <vector>

namespace errand::detail {

struct QueueKey {
  uint64_t tag;
  uint64_t source;
  bool operator==(const QueueKey&) const = default;
};

template <class T, class Tag>
class KeyedQueues;

/// Makes an object an item of KeyedQueues with the same Tag.
template <class Tag>
class Keyed : public Listed<Tag> {
  template <class, class>
  friend class KeyedQueues;
  void* queue_ = nullptr;
};

/// A first-in, first-out queue for each key, found in constant time. It does not own the items, and must be
/// empty when it is destroyed.
template <class T, class Tag>
class KeyedQueues : Immovable {
 public:
  /// Peers choose the tags, so a secret `seed` keeps them from choosing collisions.
  KeyedQueues(BlockPool& blocks, uint64_t seed) : blocks_(blocks), seed_(seed), buckets_(kFewestBuckets) {}

  T* front(const QueueKey& key) const {
    const Queue* queue = buckets_[bucketOf(key)];
    while (queue != nullptr && queue->key != key) queue = queue->next;
    return queue == nullptr ? nullptr : queue->items.front();
  }

  /// Takes `item` from any plain list that it is in to the end of the key's queue. If it throws, it does not.
  void moveIn(const QueueKey& key, T& item) {
    if (queues_ > mask_) [[unlikely]]
      grow();
    Queue*& queue = linkTo(key);
    if (queue == nullptr) {
      queue = blocks_.make<Queue>(key);
      ++queues_;
    }
    item.Listed<Tag>::unlink();
    queue->items.pushBack(item);
    item.Keyed<Tag>::queue_ = queue;
  }

  /// Does nothing if `item` is in no list.
  void remove(T& item) {
    if (!item.Listed<Tag>::linked()) return;
    item.Listed<Tag>::unlink();
    auto* queue = static_cast<Queue*>(item.Keyed<Tag>::queue_);
    if (!queue->items.empty()) return;
    linkTo(queue->key) = queue->next;
    blocks_.destroy(queue);
    --queues_;
  }

 private:
  static constexpr size_t kFewestBuckets = 64;
  struct Queue {
    explicit Queue(const QueueKey& of) : key(of) {}
    const QueueKey key;
    Queue* next = nullptr;
    List<T, Tag> items;
  };

  size_t bucketOf(const QueueKey& key) const {
    uint64_t hash = (key.tag ^ seed_) * 0x9e3779b97f4a7c15;
    hash = (hash ^ (hash >> 32) ^ key.source) * 0xd6e8feb86659fd93;
    return (hash >> 32) & mask_;
  }

  Queue*& linkTo(const QueueKey& key) {
    Queue** link = &buckets_[bucketOf(key)];
    while (*link != nullptr && (*link)->key != key) link = &(*link)->next;
    return *link;
  }

  [[gnu::noinline]] void grow() {
    const auto old = std::exchange(buckets_, std::vector<Queue*>(buckets_.size() * 2));
    mask_ = buckets_.size() - 1;
    for (Queue* queue : old) {
      while (queue != nullptr) {
        Queue* moved = std::exchange(queue, queue->next);
        moved->next = std::exchange(buckets_[bucketOf(moved->key)], moved);
      }
    }
  }

  BlockPool& blocks_;
  const uint64_t seed_;
  std::vector<Queue*> buckets_;
  size_t mask_ = kFewestBuckets - 1;
  size_t queues_ = 0;
};

}  // namespace errand::detail
