// Between Cap'n Proto's `Data` and spans of bytes. These are views: they copy nothing.
#pragma once

#include <errand/transport/base/types.h>

#include <capnp/blob.h>

namespace errand {

/// `asBytes(call.params().getValue())`
inline Bytes asBytes(capnp::Data::Reader data) { return std::as_bytes(std::span(data.begin(), data.size())); }

/// `asBytes(request.initValue(size))`
inline MutableBytes asBytes(capnp::Data::Builder data) {
  return std::as_writable_bytes(std::span(data.begin(), data.size()));
}

/// `request.setValue(asData(bytes))`
inline capnp::Data::Reader asData(Bytes bytes) {
  return {reinterpret_cast<const capnp::byte*>(bytes.data()), bytes.size()};
}

}  // namespace errand
