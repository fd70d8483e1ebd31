#pragma once

#include <errand/protocols/payload/placements.h>

#include <optional>

namespace errand::detail {

/// One part of an incoming message, its payload or an attachment, which waits to be told where to go.
/// Destroying it declines it, and takes back any destination at once.
class PayloadSource : Immovable {
 public:
  /// These can run within any call to the source or to what feeds it, so they must run no user code. Only the
  /// first may use the source.
  class Listener {
   public:
    /// Once: the data is in place, or never will be. The destination is free. It may destroy the source.
    virtual void onReceiveEnded(const Status& status) = 0;
    /// All that is wanted before the end of this range is in place.
    virtual void onReceiveProgress(uint64_t /*offset*/, uint64_t /*sizeBytes*/) {}
    /// The source cannot write to a device. It has forgotten what it has not placed, and awaits a `fetch` of
    /// that into host memory.
    virtual void onDeviceRefused() {}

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

  /// Only while waiting, and not into a device. A smaller destination gets the first bytes. It may end before
  /// this returns.
  void receive(const Destination& destination);

  /// The same a step at a time. `want` adds bytes that lie after all that were wanted before, and `fetch`
  /// starts on them. Whatever is skipped, or is left after the `last` fetch, is declined. The memory lies in
  /// `kind`.
  void want(const Placement& placement) { wanted_.add(placement); }
  void fetch(bool last, MemoryKind* kind = nullptr);

  /// Only while waiting. Ends it with the sender's own memory, if that may be kept; otherwise changes
  /// nothing.
  virtual std::optional<SharedBuffer> borrow() = 0;
  /// Ends it, unless it has ended, and tells the sender why. If a device is writing to the destination and
  /// the urgency allows, it ends when that stops.
  void abort(const Error& error, Urgency urgency = Urgency::Agreed) {
    if (!ended()) interrupt(error, urgency);
  }

  /// Whether its bytes come from the parameters of a call that is under way.
  bool relayed = false;

 protected:
  enum class State : uint8_t { Waiting, Receiving, Ended };

  explicit PayloadSource(uint64_t sizeBytes) : sizeBytes_(sizeBytes) {}
  virtual void onFetch(bool first) = 0;
  virtual void interrupt(const Error& error, Urgency urgency) = 0;

  /// Null unless the wanted bytes go to one.
  DeviceKind* device() const { return kind_ != nullptr ? kind_->asDevice() : nullptr; }
  bool placesInHostMemory() const { return kind_ == nullptr && unpacker_ == nullptr; }
  void refuseDevice();
  /// Copies what is wanted of `bytes`, which are at `offset`. Gives the end of them that may be wanted later.
  Result<Bytes> store(uint64_t offset, Bytes bytes);
  /// The first bytes that are wanted have been put in place some other way.
  void markPlaced(uint64_t sizeBytes);
  /// Nothing before this will be wanted.
  uint64_t doneBytes() const { return wanted_.empty() ? placedUpTo_ : wanted_.front().offset; }
  bool hasAll() const { return last_ && wanted_.empty(); }

  const uint64_t sizeBytes_;
  Listener* listener_ = nullptr;
  State state_ = State::Waiting;
  Status status_;
  Placements wanted_;

 private:
  Status copy(const Placement& into, Bytes from) const;

  bool last_ = false;
  uint64_t placedUpTo_ = 0;
  MemoryKind* kind_ = nullptr;
  Unpacker* unpacker_ = nullptr;
};

}  // namespace errand::detail
