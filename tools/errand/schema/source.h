#pragma once

#include "schema/peer_schema.h"

namespace errand::cli {

/// The schema as one .capnp file, with the same ids and layouts as the peer's.
std::string toSource(const PeerSchema& schema);

}  // namespace errand::cli
