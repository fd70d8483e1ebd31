#include <errand/transport/base/fd.h>

#include <support/checks.h>

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

namespace errand::detail {
namespace {

struct ClosedInput {
  ClosedInput() { close(STDIN_FILENO); }
  ~ClosedInput() { dup2(saved.get(), STDIN_FILENO); }
  static bool stillClosed() { return fcntl(STDIN_FILENO, F_GETFD) < 0; }

  const Fd saved{fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)};
};

BOOST_FIXTURE_TEST_SUITE(standard_descriptors, ClosedInput)

BOOST_AUTO_TEST_CASE(one_is_moved_and_keeps_its_file) {
  const Fd moved(eventfd(7, EFD_CLOEXEC));
  BOOST_TEST(moved.get() > 2);
  BOOST_TEST(fcntl(moved.get(), F_GETFD) == FD_CLOEXEC);
  eventfd_t value = 0;
  BOOST_TEST((eventfd_read(moved.get(), &value) == 0 && value == 7));
  BOOST_TEST(stillClosed());
}

BOOST_AUTO_TEST_CASE(one_that_cannot_be_moved_is_closed_and_counts_as_a_shortage) {
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit onlyStandard{3, usual.rlim_max};
  BOOST_REQUIRE(setrlimit(RLIMIT_NOFILE, &onlyStandard) == 0);
  const Fd moved(eventfd(0, 0));
  const int movedErrno = errno;
  const Fd guarded = openDescriptor([] { return eventfd(0, 0); });
  const int guardedErrno = errno;
  setrlimit(RLIMIT_NOFILE, &usual);
  BOOST_TEST((!moved && movedErrno == EMFILE));
  BOOST_TEST((!guarded && guardedErrno == EMFILE));
  BOOST_TEST(stillClosed());
}

BOOST_AUTO_TEST_CASE(under_a_guard_none_is_given_out_or_usable) {
  {
    const StandardDescriptorGuard guard;
    const int opened = eventfd(0, 0);
    BOOST_TEST(opened > 2);
    close(opened);
    char byte = 0;
    BOOST_TEST((read(STDIN_FILENO, &byte, 1) < 0 && errno == EBADF));
  }
  BOOST_TEST(stillClosed());
}

BOOST_AUTO_TEST_CASE(a_guard_leaves_what_the_host_has_put_there_since) {
  const Fd file(eventfd(0, 0));
  {
    const StandardDescriptorGuard guard;
    dup2(file.get(), STDIN_FILENO);
  }
  BOOST_TEST(!stillClosed());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
