#pragma once

#include <errand/protocols/endpoint.h>

#include <functional>

namespace errand {

namespace detail {
class Arrival;
class UnexpectedMessage;
struct Payload;
struct MessageAccess;
}  // namespace detail

/// Later releases add fields, so set them by name.
struct ReceiveOptions {
  /// What the destination's spans lie in, or where `keep` allocates. Null is host memory.
  MemoryKind* memory = nullptr;
  /// Hears of each piece once it is in place, in rising order, before the result is ready.
  std::function<void(uint64_t offset, uint64_t sizeBytes)> onFragment = nullptr;
};

/// A message whose payload waits for a decision: `view`, `keep`, `receive` or `refuse`, once. They work alike
/// whichever protocol carries it.
///
/// A handler that returns without deciding accepts the message and discards the payload. To decide later,
/// move the message out. Dropping it then refuses it as Declined, unless it has no payload.
class Message {
 public:
  Message(Message&& other) noexcept;
  Message& operator=(Message&& other) noexcept;
  ~Message() {
    if (unexpected_ != nullptr) drop();
  }

  /// A private copy, 8-byte aligned, that lasts as long as this object. Empty for a tag message.
  Bytes header() const { return header_; }
  /// 0 for an active message.
  uint64_t tag() const { return tag_; }
  /// Of the whole payload.
  uint64_t size() const { return sizeBytes_; }
  /// Where it came from, and replies go.
  const Endpoint& endpoint() const { return endpoint_; }

  /// Calls `callback(Result<Bytes>)` with the payload, which is lent for that call. If it came with the
  /// header, that is now and in place, where a faulty peer on this host could still change it. Otherwise it
  /// is fetched first, and this object may be gone by then.
  template <class Callback>
  void view(Callback callback) {
    if (state_ == State::InPlace) [[likely]] {
      state_ = State::Decided;
      callback(Result<Bytes>(std::in_place, inPlace_, sizeBytes_));
      return;
    }
    keep().then([callback = std::move(callback)](const Result<Buffer>& kept) mutable {
      callback(kept ? Result<Bytes>(Bytes(kept->bytes())) : Result<Bytes>(kept.error()));
    });
  }
  /// The payload in a buffer of its own. If there is no memory for that, the message is refused.
  Future<Buffer> keep(const ReceiveOptions& options);
  // No default arguments, which g++ 12 would destroy twice within `co_await`.
  Future<Buffer> keep() { return keep({}); }
  /// Puts the payload in `into`. A shorter destination gets the first bytes, and the result is TooLarge, with
  /// the true length as the error's `sizeBytes()`.
  Future<> receive(const Destination& into, const ReceiveOptions& options);
  Future<> receive(const Destination& into) { return receive(into, {}); }
  /// The sender gets this error, as not delivered.
  void refuse(const Error& why);

 private:
  friend struct detail::MessageAccess;
  enum class State : uint8_t { InPlace, Undecided, Decided };

  Message() = default;
  void adopt(Message& other);
  Status checkUndecided() const;
  detail::Payload take();
  void drop();

  Endpoint endpoint_;
  const std::byte* inPlace_ = nullptr;
  Bytes header_;
  uint64_t sizeBytes_ = 0;
  uint64_t tag_ = 0;
  // The first while a handler has it on loan, and the second after that.
  detail::Arrival* arrival_ = nullptr;
  detail::UnexpectedMessage* unexpected_ = nullptr;
  State state_ = State::Decided;
};

}  // namespace errand
