// Memory cut into pieces that lie apart and out of order, as the pages of a cache do.
#pragma once

#include <support/pattern.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "rig.h"

namespace errand::test {

/// Between the pieces is a canary, so that a write past one's end shows.
class Pieces {
 public:
  /// Of `pieceBytes` each, but for the last.
  Pieces(size_t sizeBytes, size_t pieceBytes) : Pieces(sizesOf(sizeBytes, pieceBytes)) {}
  explicit Pieces(const std::vector<size_t>& sizes)
      : memory_(canary(std::reduce(sizes.begin(), sizes.end()) + sizes.size() * kGapBytes)),
        list_(sizes.size()) {
    std::vector<size_t> order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, std::mt19937(sizes.size()));
    size_t at = 0;
    for (const size_t i : order)
      list_[i] = {&memory_[std::exchange(at, at + sizes[i] + kGapBytes)], sizes[i]};
  }

  const std::vector<MutableBytes>& list() const { return list_; }
  Pieces& fill(Bytes bytes) {
    for (const MutableBytes piece : list_) {
      std::ranges::copy(bytes.first(piece.size()), piece.begin());
      bytes = bytes.subspan(piece.size());
    }
    return *this;
  }
  /// Whether they hold these bytes, and nothing around them was written.
  bool hold(Bytes bytes) const {
    for (const MutableBytes piece : list_) {
      if (piece.size() > bytes.size() || !same(piece, bytes.first(piece.size())) ||
          !isCanary({piece.data() + piece.size(), kGapBytes}))
        return false;
      bytes = bytes.subspan(piece.size());
    }
    return bytes.empty();
  }
  MutableBytes all() { return memory_; }

  static bool same(Bytes one, Bytes other) {
    return one.size() == other.size() &&
           (one.empty() || std::memcmp(one.data(), other.data(), one.size()) == 0);
  }

 private:
  static constexpr size_t kGapBytes = 8;

  static std::vector<size_t> sizesOf(size_t sizeBytes, size_t pieceBytes) {
    std::vector<size_t> sizes(sizeBytes / pieceBytes, pieceBytes);
    if (sizeBytes % pieceBytes != 0) sizes.push_back(sizeBytes % pieceBytes);
    return sizes;
  }

  std::vector<std::byte> memory_;
  std::vector<MutableBytes> list_;
};

/// A call of `script` with this as its bulk field.
inline PendingNote sendBulk(const Ref<Probe>& target, BulkSource source) {
  auto request = target.scriptRequest();
  request.setBulk(request.attach(std::move(source)));
  return request.send();
}

inline IncomingBulk bulkOf(const NoteCall& call) { return call.bulk(call.params().getBulk()); }
inline IncomingBulk bulkOf(const NoteReply& reply) { return reply.bulk(reply.getBulk()); }

/// Fails the call if the fetch does.
inline Task<> awaitFetch(NoteCall call, Pending<void> fetching, std::optional<Status>* outcome) {
  const Status status = co_await fetching;
  if (outcome != nullptr) *outcome = status;
  if (!status) call.fail(status.error());
}

/// Has `script` fetch its bulk field in this way. `outcome` hears how that ended.
inline void fetchWith(const Local<Prober>& actor, std::function<Pending<void>(IncomingBulk&)> fetch,
                      std::optional<Status>* outcome = nullptr) {
  actor->onScript = [fetch, outcome](NoteCall call) {
    IncomingBulk bulk = bulkOf(call);
    return awaitFetch(call, fetch(bulk), outcome);
  };
}

/// Has `script` answer with a bulk field.
inline void answerWith(const Local<Prober>& actor, std::function<BulkSource()> source) {
  actor->onScript = [source](NoteCall call) -> Task<> {
    call.results().setBulk(call.attach(source()));
    return {};
  };
}

/// Rendezvous bytes that have come, in any way.
inline uint64_t fetchedBytes(const Node& node) {
  const Counters& counters = node.counters();
  return counters.bytesMapped + counters.bytesProcessRead + counters.bytesPlaced + counters.bytesStaged +
         counters.bytesRdmaRead + counters.bytesDeviceCopied;
}

}  // namespace errand::test
