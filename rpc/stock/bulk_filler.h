#pragma once

#include <errand/protocols/payload/local_source.h>
#include <errand/rpc/stock/payload.h>

#include <functional>
#include <list>

namespace errand::detail::stock {

/// Copies a sealed message, and reads each of its attachments into the `bytes` of the field that names it.
/// Destroying it gives their memory back at once.
class BulkFiller final : PayloadSource::Listener, Job {
 public:
  /// `onDone` runs at the end of a turn, and only if this is not `done` at once. It may destroy this.
  BulkFiller(Loop& loop, BuiltMessage& message, std::function<void()> onDone);

  bool done() const { return !status_ || reading_ == 0; }
  uint64_t sizeBytes() const { return sizeBytes_; }
  /// Once it is done. The payload refers to memory of this.
  Result<Payload> take();

 private:
  class Builder final : public capnp::MessageBuilder {
   public:
    Builder(kj::ArrayPtr<SegmentInit> segments, size_t moreWords)
        : MessageBuilder(segments), moreWords_(moreWords) {}
    ~Builder() noexcept override {}  // NOLINT(modernize-use-equals-default): the base's may throw.

   private:
    kj::ArrayPtr<capnp::word> allocateSegment(capnp::uint minimumWords) override;
    const size_t moreWords_;
    std::list<std::vector<uint64_t>> added_;
  };

  void start(BuiltMessage& message);
  void visit(capnp::AnyPointer::Builder pointer);
  void visitElements(capnp::AnyList::Builder list);
  /// 0 unless it is a field that names an attachment.
  uint64_t slotOf(capnp::AnyStruct::Builder candidate) const;
  void fill(capnp::AnyStruct::Builder field, uint64_t slot);
  void onReceiveEnded(const Status& status) override;
  void run() override { std::exchange(onDone_, nullptr)(); }

  Loop& loop_;
  Payload copy_;
  const uint64_t messageId_;
  uint64_t sizeBytes_;
  std::optional<Builder> builder_;
  std::vector<std::optional<Attachment>> attachments_;  // Each until its field is found.
  std::list<LocalSource> sources_;
  size_t reading_ = 0;
  Status status_;
  std::function<void()> onDone_;
};

}  // namespace errand::detail::stock
