#pragma once

#include <errand/transport/tls/credentials.h>
#include <errand/transport/tls/tls.h>

namespace errand::detail {

class TlsContext;

/// OpenSSL's side of one stream. OpenSSL's callbacks point at it.
struct TlsSession : Immovable {
  /// Fails unless the peer has proved itself in the way that the context demands.
  Status checkProof() const;

  std::shared_ptr<const TlsContext> context;
  SslOwned<SSL, SSL_free> ssl;
  const ClusterKey* clusterKey = nullptr;
  /// Why a callback turned the peer away.
  std::string_view objection;
};

/// What the streams that use one set of credentials share.
class TlsContext final : public Tls, public std::enable_shared_from_this<TlsContext> {
 public:
  Status configure(const Credentials& credentials, bool onlyClient);
  bool usesClusterKey() const { return !loaded_.clusterKeys.empty(); }
  const LoadedCredentials& loaded() const { return loaded_; }
  X509_STORE* authorities() const { return SSL_CTX_get_cert_store(context_.get()); }

  Status checkDates() const override;
  std::pair<uint64_t, uint64_t> expiries() const override {
    return {loaded_.chainExpiry, loaded_.authorityExpiry};
  }
  bool sameAs(const Tls& other) const override;
  Stream dial(Loop& loop, std::unique_ptr<ByteStream> stream, const Address& dialled) override;
  Stream accept(Loop& loop, std::unique_ptr<ByteStream> stream, FrameTag tag, Bytes refusal) override;

 private:
  Result<std::unique_ptr<TlsSession>> newSession() const;
  static int onClientHello(SSL* ssl, int* alert, void*);
  static int verifyCertificate(X509_STORE_CTX* chain, void*);

  SslOwned<BIO_METHOD, BIO_meth_free> transportMethod_;
  SslOwned<SSL_CTX, SSL_CTX_free> context_;
  LoadedCredentials loaded_;
  std::string peerName_;
  std::string uriMismatch_;  // Made in advance, since no exception may pass through OpenSSL.
};

}  // namespace errand::detail
