#pragma once

#include <errand/protocols/payload/payload_source.h>
#include <errand/protocols/payload/supply.h>

namespace errand::detail {

/// A part whose bytes are on this node already. They are copied a step at a time, so that a large one does
/// not stall the loop.
class LocalSource : public PayloadSource, Job {
 public:
  LocalSource(Loop& loop, Attachment attachment);

  std::optional<SharedBuffer> borrow() override;

 protected:
  virtual void onCopied(uint64_t /*sizeBytes*/) {}
  /// It has ended, and no longer uses the attachment. The listener hears next.
  virtual void onReleased() {}

  Loop& loop_;

 private:
  void onFetch(bool first) override;
  void interrupt(const Error& error, Urgency) override { end(error); }
  void run() override;
  void onSupplyChanged() { loop_.post(*this); }
  Result<uint64_t> copyNext(uint64_t mostBytes);
  void end(const Status& status);

  Attachment attachment_;
  Calling<Job, LocalSource, &LocalSource::onSupplyChanged> supplyJob_{*this};
  std::optional<Supply> supply_;
  uint64_t askedUpTo_ = 0;
};

}  // namespace errand::detail
