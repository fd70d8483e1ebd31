#include <errand/transport/tls/authentication.h>

#include <algorithm>

namespace errand::detail {
namespace {

void freeChain(STACK_OF(X509) * chain) { sk_X509_pop_free(chain, X509_free); }
using Chain = SslOwned<STACK_OF(X509), freeChain>;

const TlsContext& contextOf(const Tls& tls) { return static_cast<const TlsContext&>(tls); }

class SessionAuthentication final : public Authentication {
 public:
  SessionAuthentication(const TlsSession& session, Chain intermediates)
      : context_(session.context),
        clusterKey_(session.clusterKey),
        certificate_(SSL_get1_peer_certificate(session.ssl.get())),
        intermediates_(std::move(intermediates)),
        peerListens_(SSL_is_server(session.ssl.get()) == 0) {}

  bool usedCredentialsOf(const Tls& current) const override { return context_->sameAs(current); }
  bool showedCertificateOf(const Tls& current) const override {
    return context_->loaded().chainDigests == contextOf(current).loaded().chainDigests;
  }

  Status checkAgainst(const Tls& current) const override {
    const LoadedCredentials& now = contextOf(current).loaded();
    if (clusterKey_ != nullptr) {
      if (std::count(now.clusterKeys.begin(), now.clusterKeys.end(), *clusterKey_) != 0) return {};
      return Error(ErrorCode::PermissionDenied, "its cluster key is no longer listed");
    }
    if (now.authorityDigests == context_->loaded().authorityDigests) return {};
    return verify(contextOf(current).authorities());
  }

 private:
  Status verify(X509_STORE* authorities) const {
    const ErrorQueueScope scope;
    const SslOwned<X509_STORE_CTX, X509_STORE_CTX_free> check(X509_STORE_CTX_new());
    if (!check ||
        X509_STORE_CTX_init(check.get(), authorities, certificate_.get(), intermediates_.get()) != 1 ||
        X509_STORE_CTX_set_default(check.get(), peerListens_ ? "ssl_server" : "ssl_client") != 1)
      return openSslError("checking a certificate");
    // Dates count when a peer connects. A change to some other authority must not cut it off.
    X509_STORE_CTX_set_flags(check.get(), X509_V_FLAG_PARTIAL_CHAIN | X509_V_FLAG_NO_CHECK_TIME);
    if (X509_verify_cert(check.get()) == 1) return {};
    return Error(ErrorCode::PermissionDenied, "a certificate is no longer from a trusted authority");
  }

  const std::shared_ptr<const TlsContext> context_;
  const ClusterKey* const clusterKey_;  // Within `context_`.
  const SslOwned<X509, X509_free> certificate_;
  const Chain intermediates_;
  const bool peerListens_;
};

}  // namespace

Result<std::unique_ptr<Authentication>> authenticationOf(const TlsSession& session) {
  const ErrorQueueScope scope;
  STACK_OF(X509)* shown = SSL_get_peer_cert_chain(session.ssl.get());
  Chain kept(shown != nullptr ? X509_chain_up_ref(shown) : nullptr);
  if (shown != nullptr && !kept) return openSslError("keeping the peer's certificates");
  return std::unique_ptr<Authentication>(std::make_unique<SessionAuthentication>(session, std::move(kept)));
}

}  // namespace errand::detail
