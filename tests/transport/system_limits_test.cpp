// The default memory budget, from cgroup files that the test lays out.
#include <errand/transport/base/options.h>
#include <errand/transport/base/system_limits.h>

#include <support/checks.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace errand::detail {
namespace {

struct FakeRoot {
  FakeRoot() { BOOST_REQUIRE(mkdtemp(root.data()) != nullptr); }
  ~FakeRoot() {
    std::error_code ignored;
    std::filesystem::remove_all(root, ignored);
  }
  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  }
  uint64_t limit() const { return cgroupMemoryLimitBytes(root).value_or(0); }

  std::string root = std::filesystem::temp_directory_path() / "errand-cgroups-XXXXXX";
};

BOOST_AUTO_TEST_SUITE(system_limits)

BOOST_FIXTURE_TEST_CASE(the_least_v2_limit_up_the_tree_counts, FakeRoot) {
  BOOST_TEST(limit() == 0U);
  write("/proc/self/cgroup", "0::/a/b:c/d\n");
  write("/sys/fs/cgroup/a/b:c/d/memory.max", "max\n");
  BOOST_TEST(limit() == 0U);
  write("/sys/fs/cgroup/a/b:c/memory.max", "9000\n");
  BOOST_TEST(limit() == 9000U);
  write("/sys/fs/cgroup/a/memory.max", "7000\n");
  write("/sys/fs/cgroup/memory.max", "8000\n");
  BOOST_TEST(limit() == 7000U);
}

BOOST_FIXTURE_TEST_CASE(a_v1_limit_counts_when_a_container_mounts_its_own_cgroup_as_the_root, FakeRoot) {
  write("/proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/1234\n0::/\n");
  write("/sys/fs/cgroup/memory/other/memory.limit_in_bytes", "1000\n");
  write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  BOOST_TEST(limit() == 5000U);
}

BOOST_AUTO_TEST_CASE(the_memory_budget_is_a_quarter_of_what_is_usable_unless_it_is_set) {
  const uint64_t budget = Options{.readEnvironment = false}.effective()->maxMemoryBytes;
  BOOST_TEST(budget >> 20 == usableMemoryBytes() / 4 >> 20);
  const Options chosen{.maxMemoryBytes = 12345, .readEnvironment = false};
  BOOST_TEST(chosen.effective()->maxMemoryBytes == 12345U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
