// Tells a client of the wrong protocol so, in its own protocol: Errand's, or Cap'n Proto RPC.
#pragma once

#include <errand/transport/base/codec.h>
#include <errand/transport/base/error.h>

#include <string_view>

namespace errand::detail {

/// No first message of either protocol is shorter.
inline constexpr size_t kBytesToTellProtocols = 16;

bool startsWithErrandHello(Bytes stream);

/// These give whole messages, as they go on a stream.
ByteVector errandReject(const Error& why);
ByteVector capnpAbort(std::string_view reason);

}  // namespace errand::detail
