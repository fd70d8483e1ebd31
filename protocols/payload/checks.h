// What the user's description of bulk data goes through before a transfer may use it.
#pragma once

#include <errand/protocols/bulk_data.h>

namespace errand::detail {

class Loop;

/// Consecutive bytes of a field, and where in a destination they go.
struct Run {
  uint64_t offset;
  uint64_t destinationOffset;
  uint64_t sizeBytes;
};

/// When a device's later work is held back. A call does that as it is sent, so that none of its fields waits
/// behind another.
enum class Hold : bool { Now, Later };

/// These check it, leave any error in its status, and order the transfer with the work of its device.
void prepareSource(Loop& loop, BulkData& source, Hold hold = Hold::Now);
void prepareDestination(Loop& loop, BulkData& destination, Hold hold = Hold::Now);

/// For a message's payload: fails if its first piece is a device's memory that is passed as the host's.
Status checkHostMemory(Loop& loop, const Source& payload);
Status checkHostMemory(Loop& loop, const Destination& payload);

/// A Buffer of exactly this size that knows its kind, or an error.
Result<Buffer> allocateIn(MemoryKind& kind, uint64_t sizeBytes);

/// In the order of the field. The ranges fill the destination exactly, in their own order.
Result<std::vector<Run>> runsFor(std::span<const ByteRange> ranges, uint64_t fieldBytes,
                                 uint64_t destinationBytes);

}  // namespace errand::detail
