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

  void pushBack(const QueueKey& key, T& item) {
    if (queues_ == buckets_.size()) [[unlikely]]
      grow();
    Queue*& queue = linkTo(key);
    if (queue == nullptr) {
      queue = blocks_.make<Queue>(key);
      ++queues_;
    }
    queue->items.pushBack(item);
  }

  /// `item` must be queued under `key`.
  void remove(const QueueKey& key, T& item) {
    item.Listed<Tag>::unlink();
    Queue*& queue = linkTo(key);
    if (!queue->items.empty()) return;
    blocks_.destroy(std::exchange(queue, queue->next));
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
    return (hash >> 32) & (buckets_.size() - 1);
  }

  Queue*& linkTo(const QueueKey& key) {
    Queue** link = &buckets_[bucketOf(key)];
    while (*link != nullptr && (*link)->key != key) link = &(*link)->next;
    return *link;
  }

  void grow() {
    for (Queue* queue : std::exchange(buckets_, std::vector<Queue*>(buckets_.size() * 2))) {
      while (queue != nullptr) {
        Queue* moved = std::exchange(queue, queue->next);
        moved->next = std::exchange(buckets_[bucketOf(moved->key)], moved);
      }
    }
  }

  BlockPool& blocks_;
  const uint64_t seed_;
  std::vector<Queue*> buckets_;
  size_t queues_ = 0;
};

}  // namespace errand::detail
