#define BOOST_TEST_MODULE tls_absent
#include <errand/protocols/worker.h>
#include <support/checks.h>

namespace errand::test {

BOOST_AUTO_TEST_CASE(asking_for_tls_in_a_build_without_it_is_an_error) {
  Options options;
  options.readEnvironment = false;
  BOOST_TEST(succeeded(thrownBy([&] { const Worker worker(options); })));
  options.tls.clusterKey = std::string(32, 'k');
  BOOST_TEST(
      failed(thrownBy([&] { const Worker worker(options); }), ErrorCode::Unimplemented, "-DERRAND_TLS=ON"));
}

}  // namespace errand::test
