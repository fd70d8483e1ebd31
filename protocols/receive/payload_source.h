#pragma once

#include <errand/protocols/data.h>
#include <errand/transport/base/error.h>
#include <errand/transport/memory/buffer.h>

#include <optional>

namespace errand::detail {

/// One part of an incoming message, its payload or an attachment, which waits to be told where to go.
/// Destroying it declines it, and takes back any destination at once.
class PayloadSource : Immovable {
 public:
  /// These can run within any call to the source or to what feeds it, so they must run no user code.
  class Listener {
   public:
    /// Once: the data is in place, or never will be. The destination is free. It may destroy the source.
    virtual void onReceiveEnded(const Status& status) = 0;
    virtual void onReceiveProgress(uint64_t /*offset*/, uint64_t /*sizeBytes*/) {}

   protected:
    ~Listener() = default;
  };

  virtual ~PayloadSource() = default;

  uint64_t size() const { return sizeBytes_; }
  /// False once it has been given a destination, or has ended.
  bool waiting() const { return state_ == State::Waiting; }
  bool ended() const { return state_ == State::Ended; }
  const Status& status() const { return status_; }

  /// Also hears if the sender withdraws a part that is waiting.
  void setListener(Listener* listener) { listener_ = listener; }

  /// Only while waiting. A smaller destination gets the first bytes. It may end before this returns.
  virtual void receive(const Destination& destination) = 0;
  /// Only while waiting. Ends it with the sender's own memory, if that may be kept; otherwise changes
  /// nothing.
  virtual std::optional<SharedBuffer> borrow() = 0;
  /// Ends it, unless it has ended, and tells the sender why. If a device is writing to the destination and
  /// the urgency allows, it ends when that stops.
  void abort(const Error& error, Urgency urgency = Urgency::Agreed) {
    if (!ended()) interrupt(error, urgency);
  }

 protected:
  enum class State : uint8_t { Waiting, Receiving, Ended };

  explicit PayloadSource(uint64_t sizeBytes) : sizeBytes_(sizeBytes) {}
  virtual void interrupt(const Error& error, Urgency urgency) = 0;

  const uint64_t sizeBytes_;
  Listener* listener_ = nullptr;
  State state_ = State::Waiting;
  Status status_;
};

}  // namespace errand::detail
