// How a trace context travels in a call's metadata.
#pragma once

#include <errand/rpc/metadata.h>
#include <errand/rpc/tracing.h>

namespace errand::detail {

/// A quick test that errs towards true: it looks only at the lengths of the keys.
inline bool mayHaveTrace(const Metadata& metadata) {
  for (const auto& entry : metadata) {
    if (entry.first.size() == std::string_view("traceparent").size()) return true;
  }
  return false;
}
/// The keys may be in any letter case.
TraceContext readTrace(const Metadata& metadata);
/// Replaces any trace that is there. What does not fit in the metadata is left out, the state first.
void writeTrace(const TraceContext& trace, Metadata& metadata);

std::string hexOf(std::span<const uint8_t> bytes);

}  // namespace errand::detail
