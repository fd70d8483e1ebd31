// Two workers whose devices match tags.
#pragma once

#include <conformance/worker_rig.h>

#include "star.h"

namespace errand::test {

inline constexpr size_t kFetchedBytes = 300 * kKiB;

struct Matching : WorkerRig {
  struct Posted {
    ByteList memory;
    Future<TagInfo> future{};
  };

  void setup() {
    senderOptions.tagOffload = receiverOptions.tagOffload = true;
    start();
  }
  const Counters& there() const { return receiver->counters(); }

  Posted& post(const TagFilter& filter, size_t roomBytes = 100) {
    Posted& added = posted.emplace_back(Posted{canary(roomBytes)});
    added.future = receiver->receiveTag(filter, added.memory);
    nic_model::settle();
    return added;
  }
  /// The pattern's seed is its size.
  Future<> send(uint64_t tag, size_t sizeBytes, const SendOptions& options = {}, Endpoint through = {}) {
    return (through ? through : out)
        .sendTag(tag, sources.emplace_back(pattern(sizeBytes, sizeBytes)), options);
  }
  /// The message reaches the device, while the receiver's loop sees nothing.
  void sendPastTheLoop(uint64_t tag, size_t sizeBytes) {
    send(tag, sizeBytes).wait().value();
    nic_model::settle();
  }
  Verdict gets(Posted& receive, size_t sizeBytes, Where where = {}) {
    const Result<TagInfo> info = finish(receive.future, where);
    const Bytes memory = receive.memory;
    Verdict result(info && info->sizeBytes == sizeBytes &&
                   isPattern(memory.first(sizeBytes), sizeBytes, sizeBytes) &&
                   isCanary(memory.subspan(sizeBytes)));
    result.message() << (info ? std::to_string(info->sizeBytes) + " bytes came" : info.error().message());
    return result;
  }

  std::deque<ByteList> sources;
  std::deque<Posted> posted;
};

}  // namespace errand::test
