// Sizes and times as text, in the forms that options and error messages use.
#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/types.h>

namespace errand {

/// "4096", "64k", "1.5 GiB", in any letter case. Every unit is a power of 1024.
Result<uint64_t> parseBytes(std::string_view text);
/// "250ms", "2 s", "5min", "forever", in any letter case.
Result<Duration> parseDuration(std::string_view text);
/// "1000", "16k".
Result<uint64_t> parseCount(std::string_view text);

/// "17 B", "3.0 GiB". It is rounded.
std::string formatBytes(uint64_t sizeBytes);
/// "250ms", "1.5s", "forever". It is rounded.
std::string formatDuration(SaturatingDuration duration);

}  // namespace errand
