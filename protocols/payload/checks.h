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

/// These check it, leave any error in its status, and order the transfer with the work of its device.
void prepareSource(Loop& loop, BulkData& source);
void prepareDestination(Loop& loop, BulkData& destination);

/// For a message's payload: fails if its first piece is a device's memory that is passed as the host's.
Status checkHostMemory(Loop& loop, const Source& payload);
Status checkHostMemory(Loop& loop, const Destination& payload);

/// A Buffer of exactly this size that knows its kind, or an error.
Result<Buffer> allocateIn(MemoryKind& kind, uint64_t sizeBytes);

/// In the order of the field. The ranges fill the destination exactly, in their own order.
Result<std::vector<Run>> runsFor(std::span<const ByteRange> ranges, uint64_t fieldBytes,
                                 uint64_t destinationBytes);

}  // namespace errand::detail
