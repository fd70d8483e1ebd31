#pragma once

#include <errand/rpc/message/built_message.h>
#include <errand/rpc/references/hooks.h>

#include <optional>

namespace errand::detail {
class IncomingCall;
class OutgoingCall;
}  // namespace errand::detail

namespace errand::detail::stock {

/// Parameters or results: a message whose root is the content, and its capabilities. It refers to memory that
/// is not its own until `keep` is called.
class Payload {
 public:
  /// With a null root, which reads as defaults.
  Payload();
  explicit Payload(Bytes onlySegment) : first_(onlySegment) {}
  explicit Payload(std::span<const Bytes> segments);
  /// Of a sealed message, without its attachments.
  explicit Payload(BuiltMessage& message);
  /// What a Bootstrap is answered with.
  static Payload ofOneCapability();
  Payload(Payload&&) = default;
  Payload& operator=(Payload&&) = default;

  std::span<const Bytes> segments() const { return all_.empty() ? std::span(&first_, 1) : std::span(all_); }
  uint64_t sizeBytes() const;
  /// With what the node keeps for its capabilities.
  uint64_t costBytes() const;
  void keep();

  /// The index of the capability at the end of `path`, if that is what is there.
  std::optional<uint32_t> capabilityAt(const FieldPath& path) const;

  // These two need the segments to lie one after another, as they do on arrival and after `keep`.
  Status admitTo(IncomingCall& call);
  void replyTo(OutgoingCall& call);

  ReferenceTable references;

 private:
  bool isSmall() const;

  Bytes first_;
  std::vector<Bytes> all_;  // Empty if there is only one.
  ByteVector kept_;
};

/// Fails for a payload that a peer with these options would end the connection over.
Status checkSize(uint64_t sizeBytes, size_t references, const Options& options);

}  // namespace errand::detail::stock
