// Settings that would leave a server open by mistake.
#include <errand/protocols/worker.h>

#include <support/checks.h>

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "program.h"

namespace errand::test {
namespace {

constexpr const char* kSomeKey = "a-key-that-only-this-test-has-and-that-is-long-enough";

/// Runs the command so that the kernel tells it to distrust its environment.
struct Privileged {
  Privileged() {
    std::filesystem::create_directory(folder);
    std::ofstream(keyFile) << kSomeKey;
  }
  ~Privileged() { std::filesystem::remove_all(folder); }

  Words command(const Words& arguments) const {
    // Root can do what setgid does. Another user can give a copy a file capability, in a user namespace.
    constexpr const char* kWithCapability =
        R"(cp "$1" "$0" && shift && PATH=$PATH:/usr/sbin setcap cap_net_bind_service+ep "$0" &&)"
        R"( exec unshare --map-user=1 "$0" "$@")";
    Words words = geteuid() == 0 ? Words{"/usr/bin/env", "setpriv", "--egid=65534", "--keep-groups"}
                                 : Words{"/usr/bin/env",  "unshare",        "-r", "sh", "-c",
                                         kWithCapability, folder / "errand"};
    words.emplace_back(BIN_DIR "/errand");
    words.insert(words.end(), arguments.begin(), arguments.end());
    return words;
  }

  const std::filesystem::path folder = BIN_DIR "/privileged-" + std::to_string(getpid());
  const std::string keyFile = folder / "key";
};

}  // namespace

BOOST_AUTO_TEST_SUITE(settings)

BOOST_AUTO_TEST_CASE(a_misspelt_tls_variable_stops_a_server_and_its_value_is_not_shown) {
  const Outcome outcome =
      run({"errand", "serve", "-l", "127.0.0.1:0"}, {std::string("ERRAND_TLS_CLUSTERKEY=") + kSomeKey});
  BOOST_TEST(outcome.is(2, "ERRAND_TLS_CLUSTERKEY is not a setting; did you mean ERRAND_TLS_CLUSTER_KEY\\?"));
  BOOST_TEST(!contains(outcome.err, kSomeKey));
  for (const char* variable : {"ERRAND_TLS=on", "ERRAND_TLS_CA=", "errand_tls_key_file=key"})
    BOOST_TEST(run({"errand", "serve", "-l", "127.0.0.1:0"}, {variable}).is(2, "is not a setting"));
}

BOOST_AUTO_TEST_CASE(a_node_that_reads_no_variable_minds_none) {
  setenv("ERRAND_TLS_MISSPELT", "1", 1);
  BOOST_TEST(failed(Options().effective(), ErrorCode::InvalidArgument, "ERRAND_TLS_MISSPELT"));
  BOOST_TEST(succeeded(overTcp().effective()));
  unsetenv("ERRAND_TLS_MISSPELT");
}

BOOST_AUTO_TEST_CASE(info_names_unknown_variables) {
  const Outcome outcome =
      run({"errand", "info"}, {"ERRAND_CALL_TIMOUT=1s", "ERRAND_ZZZZZZZZZZZZZZ=1", "ERRAND_WAITING=spin"});
  BOOST_TEST(outcome.is(0, "ERRAND_CALL_TIMOUT is not a setting; did you mean ERRAND_CALL_TIMEOUT\\?\n"));
  BOOST_TEST(outcome.is(0, "ERRAND_ZZZZZZZZZZZZZZ is not a setting\n"));
  BOOST_TEST(!contains(outcome.out, "ERRAND_WAITING"));
}

BOOST_FIXTURE_TEST_CASE(a_privileged_server_does_not_start_without_the_tls_that_it_was_given, Privileged) {
  const Outcome outcome =
      run(command({"serve", "-l", "127.0.0.1:0"}), {"ERRAND_TLS_CLUSTER_KEY_FILE=" + keyFile});
  BOOST_TEST(outcome.status != 0);
  BOOST_TEST(contains(outcome.err, "ERRAND_TLS_CLUSTER_KEY_FILE is ignored"));
}

BOOST_AUTO_TEST_CASE(listening_beyond_this_host_in_the_clear_needs_consent) {
  Options options = overTcp();
  for (const char* address : {"*:0", "0.0.0.0:0"}) {
    for (const Status& status : {thrownBy([&] { Node(options).listen(address); }),
                                 thrownBy([&] { Worker(options).listen(address); })}) {
      BOOST_TEST(failed(status, ErrorCode::PermissionDenied, "Options::tls"));
      BOOST_TEST(failed(status, ErrorCode::PermissionDenied, "Options::allowPlaintext"));
    }
  }
  for (const char* address : {"localhost:0", "127.0.0.2:0"})
    BOOST_TEST(succeeded(thrownBy([&] { Node(options).listen(address); })));
  BOOST_TEST(run({"errand", "serve", "-l", "*:0"}).is(1, "ERRAND_ALLOW_PLAINTEXT=on"));
  // These never take a turn, so they serve nobody.
  options.allowPlaintext = true;
  BOOST_TEST(succeeded(thrownBy([&] { Node(options).listen("*:0"); })));
#ifdef ERRAND_TLS
  options.allowPlaintext = false;
  options.tls.clusterKey = kSomeKey;
  BOOST_TEST(succeeded(thrownBy([&] { Node(options).listen("*:0"); })));
#endif
}

#ifdef ERRAND_TLS
BOOST_FIXTURE_TEST_CASE(flags_reach_a_privileged_server_and_win_over_variables, Privileged) {
  Program server(command({"serve", "-l", "127.0.0.1:0", "--tls-cluster-key", keyFile}),
                 {"ERRAND_TLS_CLUSTER_KEY_FILE=ignored"});
  const std::string at = server.address();
  BOOST_TEST(run({"errand", "health", at}).is(1, "requires TLS"));
  for (const char* variable : {"ERRAND_TLS_CLUSTER_KEY_FILE=absent", "ERRAND_TLS_CLUSTER_KEY=short"})
    BOOST_TEST(run({"errand", "health", at, "--tls-cluster-key", keyFile}, {variable}).is(0, "serving"));
}
#endif

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
