// The references of a message follow its segments, as a list of fields in the order of their indices.
#pragma once

#include <errand/rpc/references/reference.h>
#include <errand/transport/base/codec.h>

namespace errand::detail {

class Session;

/// Null stands for a field that was cleared.
using ReferenceTable = std::vector<Rc<Reference>>;

/// Padded to a multiple of 8.
Result<ByteVector> encodeReferences(const ReferenceTable& table);
/// Takes holds on the sender's owned actors. An entry that makes no sense gives a broken reference.
ReferenceTable decodeReferences(Session& from, Bytes encoded);

}  // namespace errand::detail
