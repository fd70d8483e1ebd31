// What a test, or a child of one, asks and demands of its own process.
#pragma once

#include <errand/transport/base/types.h>

#include <sys/resource.h>

#include <map>
#include <string>

namespace errand::test {

/// These throw. They are for child roles and rigs, where Boost.Test is not at hand. The second adds `errno`.
void require(bool holds, const std::string& complaint);
void requireCall(bool succeeded, const char* call);

std::string contentsOf(const std::string& path);
/// Each with what it refers to.
std::map<int, std::string> openDescriptors();
/// The memory behind all the arenas that this process has open.
size_t arenaBytes();
/// The private pages that it has touched, and the pages of its memfds, whether touched or only reserved.
size_t committedBytes();

/// Leaves the process only so many descriptors to open.
class DescriptorShortage : detail::Immovable {
 public:
  explicit DescriptorShortage(size_t spare);
  ~DescriptorShortage();

 private:
  rlimit before_{};
};

/// From now on and for good, that system call fails with `errnoValue` in this thread.
void refuseSystemCall(unsigned number, int errnoValue);
/// The same for `madvise` with one kind of advice.
void refuseAdvice(unsigned advice, int errnoValue);

}  // namespace errand::test
