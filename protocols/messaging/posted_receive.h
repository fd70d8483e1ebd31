#pragma once

#include <errand/protocols/message.h>
#include <errand/protocols/messaging/operation.h>
#include <errand/protocols/receive/arrival.h>

namespace errand::detail {

class Peer;

/// Null stands for the defaults too.
inline bool areDefault(const ReceiveOptions* options) {
  return options == nullptr || (options->memory == nullptr && !options->onFragment);
}

/// A payload that has been accepted: all its bytes, on loan, or else a payload receive.
struct Payload {
  Bytes whole;
  std::unique_ptr<PayloadReceive> incoming;

  static Payload of(Arrival& arrival) {
    if (arrival.isWhole()) return {arrival.payload(), nullptr};
    if (arrival.sync && arrival.isFragmented()) arrival.deferAck(false);
    return {{}, arrival.takePayload()};
  }
  uint64_t size() const { return incoming ? incoming->size() : whole.size(); }
  /// Whether a plain copy is all that it takes to receive it.
  bool needsOnlyACopy(const Destination& into, const ReceiveOptions* options) const {
    return !incoming && into.isContiguous() && whole.size() <= into.size() && areDefault(options);
  }
  /// Accepts the message, and has the sender keep the bytes.
  void discard() const {
    if (incoming && incoming->waiting()) incoming->receive({});
  }
};

/// A destination that waits for a payload. It is done when the payload is in place.
class PostedReceive : public MessagingOperation, PayloadReceive::Listener {
 public:
  PostedReceive(Scheduler* scheduler, const Destination& into, const ReceiveOptions* options)
      : MessagingOperation(scheduler), into_(into) {
    if (!areDefault(options) || into.kind() != nullptr) [[unlikely]]
      applyOptions(options);
  }

  void start(Peer& from, Payload payload) {
    if (transfer_ || !payload.needsOnlyACopy(into_, nullptr)) [[unlikely]]
      return startTransfer(from, std::move(payload));
    copyBytes(into_.bytes().data(), payload.whole);
    finish();
  }
  /// Only once started.
  void cancel(const Error& why, Urgency urgency) override;

 protected:
  /// For one that will never start.
  void releaseDestination() { transfer_.reset(); }

 private:
  struct Transfer;
  struct DeleteTransfer {
    void operator()(Transfer* transfer) const;
  };

  [[gnu::noinline]] void applyOptions(const ReceiveOptions* options);
  [[gnu::noinline]] void startTransfer(Peer& from, Payload payload);
  void copyWhole(Bytes payload);
  void onReceiveEnded(const Status& status) override;
  void onReceiveProgress(uint64_t offset, uint64_t sizeBytes) override;
  void reportFragments();
  void end(const Status& status);

  Destination into_;
  std::unique_ptr<Transfer, DeleteTransfer> transfer_;
};

}  // namespace errand::detail
