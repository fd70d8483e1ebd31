#pragma once

#include <errand/protocols/payload/gate.h>
#include <errand/protocols/payload/payload_source.h>
#include <errand/protocols/payload/staging.h>

namespace errand::detail {

/// Brings the wanted ranges of a file, a device's memory or a forwarded field into staging buffers, as far
/// ahead of their use as those allow.
class ReadAhead final : PayloadSource::Listener, Job, Immovable {
 public:
  /// Its buffers must outlast a card that is still writing to them, so it may outlast its owner.
  struct Close {
    void operator()(ReadAhead* readAhead) const { readAhead->close(); }
  };

  /// `onChange` runs at the end of a turn in which more has become ready, or it has failed.
  ReadAhead(Loop& loop, std::shared_ptr<const BulkData> data, Job& onChange);

  const Status& status() const { return status_; }
  /// Ranges rise. What has been wanted before is left out.
  void want(uint64_t from, uint64_t upTo);
  /// The bytes from `offset` on that are ready and lie together. Often none.
  SharedBuffer at(uint64_t offset);
  /// Nothing before `offset` is needed any more.
  void release(uint64_t offset);

 private:
  void close();
  void run() override;
  void collectSteps();
  bool addSlots();
  void fail(const Error& error);
  void onReceiveEnded(const Status& status) override;
  void onReceiveProgress(uint64_t offset, uint64_t sizeBytes) override;

  Loop& loop_;
  const std::shared_ptr<const BulkData> data_;
  Job* onChange_;                      // Null once it has been closed.
  PayloadSource* upstream_ = nullptr;  // While it is being fetched.
  Staging staging_;
  Gate::Watch watch_;
  Fifo<ByteRange> wanted_;  // Those that have no slot yet.
  uint64_t wantedUpTo_ = 0;
  uint64_t filledUpTo_ = 0;
  Status status_;
};

}  // namespace errand::detail
