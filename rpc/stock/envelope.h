// The messages of rpc.capnp, around content that is never copied pointer by pointer. An envelope is put at
// the end of the content's first segment, so only two pointers change, and none of the content's own.
#pragma once

#include <errand/rpc/references/hooks.h>
#include <errand/transport/base/block_pool.h>

#include <capnp/message.h>
#include <capnp/rpc.capnp.h>

namespace errand::detail::stock {

namespace rpc = capnp::rpc;

/// An outgoing message, in one segment.
class Envelope : Immovable {
 public:
  static constexpr size_t kMaxReasonBytes = 1024;
  /// Room for any message with so many capabilities, and no exception or path.
  static constexpr size_t wordsFor(size_t references) { return 24 + 2 * references; }
  /// With either of those.
  static constexpr size_t kWordsWithText = 32 + kMaxReasonBytes / 8;

  explicit Envelope(BlockPool& pool, size_t words = wordsFor(0));

  rpc::Message::Builder message() { return root_; }
  /// The content goes in the first pointer of this struct: a Payload, or an unimplemented Message.
  void placeContentIn(capnp::AnyStruct::Reader parent);

  Bytes bytes();
  /// `segment` holds the content's first segment, and has room after it for `bytes` less one word.
  void wrap(std::byte* segment, size_t contentBytes);

 private:
  Block block_;
  capnp::FlatMessageBuilder builder_;
  rpc::Message::Builder root_;
  size_t contentPointer_ = 0;  // In words.
};

const std::byte* pointersOf(capnp::AnyStruct::Reader parent);
/// Makes the content of `payload` the root of the message, which then no longer reads as an envelope. Its
/// first segment must be writable.
void unwrap(std::span<const Bytes> segments, rpc::Payload::Reader payload);

void writeException(const Error& error, rpc::Exception::Builder exception);
Error readException(rpc::Exception::Reader exception);
/// Throws if the path is too long or has an unknown step.
FieldPath readPath(rpc::PromisedAnswer::Reader answer);

/// Ends the connection, from within the handling of a message.
[[noreturn]] void raiseViolation(std::string_view what);

}  // namespace errand::detail::stock
