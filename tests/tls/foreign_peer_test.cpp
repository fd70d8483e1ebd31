// Diallers that are not Errand nodes.
#include <errand/transport/base/fd.h>
#include <errand/transport/system/socket_address.h>
#include <errand/transport/tls/openssl.h>

#include "tls_rig.h"

namespace errand::test {
namespace {

using namespace detail;

struct Foreign : TlsRig {
  void dialServer() {
    startApart();
    const SocketAddress to = *SocketAddress::fromLiteral(*Address::parse(address));
    socket = Fd(::socket(to.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
    BOOST_REQUIRE(::connect(socket.get(), to.get(), to.length()) == 0);
    until([&] { return server->gauges().connections == 1; });
  }

  /// Plays an ordinary OpenSSL client, which has no certificate, until the server hangs up.
  void shakeHands(int newestVersion) {
    const SslOwned<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_client_method()));
    SSL_CTX_set_max_proto_version(context.get(), newestVersion);
    const SslOwned<SSL, SSL_free> ssl(SSL_new(context.get()));
    SSL_set_bio(ssl.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    until([&] {
      const ErrorQueueScope scope;
      char bytes[4096];
      if (const ssize_t got = recv(socket.get(), bytes, sizeof bytes, MSG_DONTWAIT); got > 0)
        BIO_write(SSL_get_rbio(ssl.get()), bytes, static_cast<int>(got));
      SSL_connect(ssl.get());
      if (const int got = BIO_read(SSL_get_wbio(ssl.get()), bytes, sizeof bytes); got > 0)
        send(socket.get(), bytes, got, MSG_NOSIGNAL);
      return server->gauges().connections == 0;
    });
  }

  Fd socket;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(only_tls)
BOOST_FIXTURE_TEST_SUITE(foreign_peers, Foreign)

BOOST_AUTO_TEST_CASE(an_older_version_of_tls_is_refused) {
  dialServer();
  shakeHands(TLS1_2_VERSION);
  BOOST_TEST(contains(serverLog, "the peer does not speak TLS 1.3"));
}

BOOST_AUTO_TEST_CASE(a_dialler_without_a_certificate_is_refused) {
  dialServer();
  shakeHands(TLS1_3_VERSION);
  BOOST_TEST(contains(serverLog, "the peer has no certificate"));
}

BOOST_AUTO_TEST_CASE(a_malformed_record_ends_that_connection_alone) {
  dialServer();
  const std::string record = "\x16\x03\x01\x01\x01" + std::string(0x101, 'x');
  send(socket.get(), record.data(), record.size(), MSG_NOSIGNAL);
  until([&] { return server->gauges().connections == 0; });
  BOOST_TEST(contains(serverLog, "TLS failed: "));
  BOOST_TEST(succeeded(callWith(clientOptions.tls)));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
