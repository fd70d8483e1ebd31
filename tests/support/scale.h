// Fits tests to a slow or small machine, as ERRAND_TEST_* variables say.
#pragma once

#include <errand/transport/base/types.h>

#include <string>

namespace errand::test {

/// The value of an environment variable, or `otherwise` if it is unset or empty.
std::string variable(const char* name, const std::string& otherwise);

/// Times ERRAND_TEST_TIME_SCALE. Every duration that a test gives to the product goes through this.
Duration scaled(Duration duration);
/// How long to wait for something that must happen.
Duration patience();

/// At most ERRAND_TEST_MAX_BYTES, which is at least 2 MiB so that every protocol stays within reach.
size_t cappedBytes(size_t sizeBytes);
/// At most ERRAND_TEST_MAX_COUNT, which is at least 100.
size_t cappedCount(size_t count);
/// `full` if ERRAND_TEST_FULL is 1, and otherwise `quick`.
size_t quickOrFull(size_t quick, size_t full);

inline TimePoint now() { return std::chrono::steady_clock::now(); }

}  // namespace errand::test
