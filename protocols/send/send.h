#pragma once

#include <errand/protocols/payload/supply.h>
#include <errand/transport/base/list.h>
#include <errand/transport/memory/buffer.h>

#include <memory>

namespace errand::detail {

class Outbox;
class Transfer;

struct QueuedTag;
struct UnackedTag;

/// One message on its way out. Its owner provides this object and fills in the first fields, and keeps them
/// and all that they name unchanged until `onReleased`. The hooks can run within any call to the connection,
/// so they must run no user code and must not close the connection.
class Send : public Listed<QueuedTag>, public Listed<UnackedTag> {
 public:
  Bytes header;
  Source payload;
  std::span<const Attachment> attachments;
  uint16_t handler = 0;
  Protocol protocol = Protocol::Auto;
  /// Waits for the receiver's ack. So does any message with a part that the receiver fetches.
  bool sync = false;
  /// Its offers are withdrawn once the receiver has fetched nothing for `unfetchedTimeout`.
  bool expires = false;

  /// Whether the connection still has this object, and whether it may still read the memory.
  bool active() const { return active_; }
  bool usesMemory() const { return usesMemory_; }
  /// Whether some of it waits for credit or for the link.
  bool queued() const { return Listed<QueuedTag>::linked(); }
  /// What is known of it so far.
  Delivery delivery() const { return delivery_; }
  /// Whether it has failed because the bytes of an attachment could not be had.
  bool sourceFailed() const { return sourceFailed_; }

 protected:
  Send() = default;
  ~Send() = default;

  /// Its first frame has gone to the link.
  virtual void onStarted() {}
  /// The receiver has admitted the message. Only if an ack is awaited.
  virtual void onAdmitted() {}
  /// Once: the memory is the owner's again.
  virtual void onReleased() {}
  /// Once, and last: this object is the owner's again. That an attachment was declined is not reported here.
  virtual void onFinished(const Status& status) = 0;

 private:
  friend class Outbox;
  friend class Transfer;

  bool active_ = false;
  bool usesMemory_ = false;
  bool awaitsAck_ = false;
  bool indexed_ = false;
  bool sourceFailed_ = false;
  Delivery delivery_ = Delivery::NotDelivered;
  uint64_t number_ = 0;  // 0 until its first frame has gone.
  Transfer* transfer_ = nullptr;
  std::shared_ptr<const BulkData> devicePayload_;
  Status status_;
};

}  // namespace errand::detail
