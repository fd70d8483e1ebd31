#pragma once

#include <errand/protocols/payload/payload_source.h>
#include <errand/rpc/message/message_shape.h>
#include <errand/rpc/references/table.h>

#include <memory>
#include <numeric>
#include <optional>
#include <vector>

namespace errand::detail {

/// Makes the references of one message, once its payload is here. It is destroyed then, or when the payload
/// is given up.
class ReferenceSource : Immovable {
 public:
  virtual ~ReferenceSource() = default;
  virtual ReferenceTable take(Bytes encoded) = 0;
};

/// Parameters or results as a carrier hands them over, unless they are small. It lasts for that one step.
class ArrivingMessage : Immovable {
 public:
  struct Parts {
    /// Null if the payload is `whole`.
    std::unique_ptr<PayloadSource> payload;
    std::vector<std::unique_ptr<PayloadSource>> attachments;
  };

  uint64_t sizeBytes = 0;
  /// The payload, if all of it is here.
  std::optional<Bytes> whole;
  /// Whether the payload stays with its sender until it is asked for.
  bool offered = false;
  /// Whether its sender may leave before the handler runs, so that bulk fields must be fetched first.
  bool fetchBulkFirst = false;
  MessageShape shape;
  std::vector<uint64_t> attachmentBytes;
  /// How much of those comes with it, unasked.
  uint64_t eagerBulkBytes = 0;
  /// Null if it has no references.
  std::unique_ptr<ReferenceSource> references;

  uint64_t bulkBytes() const { return std::reduce(attachmentBytes.begin(), attachmentBytes.end()); }
  /// What must be fetched before the message can be read.
  uint64_t bytesToFetch() const { return (offered ? sizeBytes : 0) + (fetchBulkFirst ? bulkBytes() : 0); }

  /// Once at most. Until then the message can be refused.
  virtual Parts takeParts() = 0;

 protected:
  ArrivingMessage() = default;
  ~ArrivingMessage() = default;
};

}  // namespace errand::detail
