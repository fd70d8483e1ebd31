// How a trace context travels in a call's metadata.
#pragma once

#include <errand/rpc/message/metadata_codec.h>
#include <errand/rpc/tracing.h>

namespace errand::detail {

/// A quick test that errs towards true.
inline bool mayHaveTrace(const Metadata& metadata) {
  return MetadataAccess::hasKeyOfLength(metadata, std::string_view("traceparent").size());
}

/// The keys may be in any letter case.
TraceContext readTrace(const Metadata& metadata);
/// Replaces any trace that is there. What does not fit in the metadata is left out, the state first.
void writeTrace(const TraceContext& trace, Metadata& metadata);

std::string hexOf(std::span<const uint8_t> bytes);

}  // namespace errand::detail
