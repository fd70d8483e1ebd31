#pragma once

#include <errand/protocols/payload/checks.h>
#include <errand/protocols/payload/gate.h>
#include <errand/protocols/payload/payload_source.h>
#include <errand/protocols/payload/staging.h>

namespace errand::detail {

/// Brings a part to a destination of any sort. Bytes go straight to memory where the link can put them there.
/// For a file, and otherwise for a device, they are staged and written behind.
class Fetcher final : PayloadSource::Listener, Job, Immovable {
 public:
  /// `destination` has been prepared, and its error, if any, fails the fetch. `owner` hears of progress and
  /// of the end as it would from the source, and may destroy this then.
  Fetcher(Loop& loop, BulkData destination, PayloadSource::Listener& owner)
      : loop_(loop), destination_(std::move(destination)), owner_(&owner) {}
  ~Fetcher();

  uint64_t roomBytes() const { return destination_.sizeBytes; }
  /// For a destination that was prepared with Hold::Later.
  Status hold() { return destination_.gate ? destination_.gate->hold() : Status(); }
  /// `source` is waiting, and must outlast the fetch. It may end before these return. The first takes as much
  /// as there is room for, from the start.
  void start(PayloadSource& source);
  void start(PayloadSource& source, std::vector<Run> runs);
  /// A write that is under way cannot be stopped, so with Urgency::Now this waits for it. Before `start`, it
  /// only lets go of the destination.
  void abort(const Error& why, Urgency urgency);

 private:
  void run() override;
  void advance();
  void fetchDirectly();
  void writeFilledSlots();
  void addSlots();
  void stop(const Error& why, Urgency urgency);
  void concludeIfDone();
  void releaseDestination();

  void onReceiveEnded(const Status& status) override;
  void onReceiveProgress(uint64_t offset, uint64_t sizeBytes) override;
  void onDeviceRefused() override;

  Loop& loop_;
  BulkData destination_;
  PayloadSource::Listener* owner_;
  PayloadSource* source_ = nullptr;  // Until it ends.
  std::vector<Run> runs_;
  size_t nextRun_ = 0;       // The first that is not wholly in slots.
  uint64_t askedUpTo_ = 0;   // Of the part, as is the next.
  uint64_t placedUpTo_ = 0;  // In the destination, or in slots once it is staged.
  std::optional<Staging> staging_;
  Gate::Watch watch_;
  Status status_;
  bool active_ = false;
  bool asked_ = false;
  bool staged_ = false;
  bool busy_ = false;  // Within a call to the source.
};

}  // namespace errand::detail
