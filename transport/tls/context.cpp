#include <errand/transport/tls/context.h>

#include <errand/transport/tcp/stream_frame.h>
#include <errand/transport/tls/peer.h>
#include <errand/transport/tls/tls_stream.h>

#include <openssl/x509v3.h>

namespace errand::detail {
namespace {

// Both use SHA-256, to which a cluster key is tied.
constexpr char kCipherSuites[] = "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256";
constexpr unsigned char kFirstCipherSuite[] = {0x13, 0x01};
// OpenSSL resumes only a session that bears the name of its context.
constexpr unsigned char kContextName[] = "errand";
constexpr size_t kReadAheadBytes = 64 << 10;

TlsSession& sessionOf(SSL* ssl) { return *static_cast<TlsSession*>(SSL_get_app_data(ssl)); }

/// OpenSSL takes a pre-shared key in the form of a session to resume.
SSL_SESSION* resumableWith(const ClusterKey& key, SSL* ssl) {
  SslOwned<SSL_SESSION, SSL_SESSION_free> session(SSL_SESSION_new());
  const bool made = session &&
                    SSL_SESSION_set1_master_key(session.get(), key.secret.data(), key.secret.size()) == 1 &&
                    SSL_SESSION_set_cipher(session.get(), SSL_CIPHER_find(ssl, kFirstCipherSuite)) == 1 &&
                    SSL_SESSION_set1_id_context(session.get(), kContextName, sizeof kContextName) == 1 &&
                    SSL_SESSION_set_protocol_version(session.get(), TLS1_3_VERSION) == 1;
  return made ? session.release() : nullptr;
}

int offerClusterKey(SSL* ssl, const EVP_MD*, const unsigned char** name, size_t* nameBytes,
                    SSL_SESSION** session) {
  const ClusterKey& key = *sessionOf(ssl).clusterKey;
  *name = reinterpret_cast<const unsigned char*>(key.fingerprint.data());
  *nameBytes = key.fingerprint.size();
  *session = resumableWith(key, ssl);
  return *session != nullptr ? 1 : 0;
}

int findClusterKey(SSL* ssl, const unsigned char* name, size_t nameBytes, SSL_SESSION** session) {
  const ClusterKey* key = sessionOf(ssl).clusterKey;
  const bool named = key != nullptr && key->fingerprint == asText(std::as_bytes(std::span(name, nameBytes)));
  *session = named ? resumableWith(*key, ssl) : nullptr;
  return 1;
}

/// The first identity in a pre_shared_key extension (RFC 8446, 4.2.11).
std::string_view firstKeyNameIn(Bytes extension) {
  ByteReader reader(extension);
  reader.take(2);
  return asText(reader.take(__builtin_bswap16(reader.read<uint16_t>())));
}

bool isUri(std::string_view name) { return name.find("://") != name.npos; }

Status expectName(SSL& ssl, std::string name) {
  // OpenSSL checks no URI, so `verifyCertificate` does.
  if (isUri(name)) return {};
  X509_VERIFY_PARAM* wanted = SSL_get0_param(&ssl);
  const std::string withoutZone = name.substr(0, name.find('%'));
  if (X509_VERIFY_PARAM_set1_ip_asc(wanted, withoutZone.c_str()) == 1) return {};
  if (name.ends_with('.')) name.pop_back();
  // OpenSSL takes an empty name as leave to check none, and a leading dot as any name in that domain.
  if (name.empty() || name.starts_with('.') ||
      X509_VERIFY_PARAM_set1_host(wanted, name.data(), name.size()) != 1 ||
      SSL_set_tlsext_host_name(&ssl, name.c_str()) != 1) {
    return Error(ErrorCode::InvalidArgument,
                 concat("a certificate cannot be checked against the name \"", printable(name), "\""));
  }
  return {};
}

Result<std::shared_ptr<Tls>> makeContext(const Credentials& credentials, bool onlyClient) {
  const auto context = std::make_shared<TlsContext>();
  if (Status status = context->configure(credentials, onlyClient); !status) return status.error();
  return std::shared_ptr<Tls>(context);
}

}  // namespace

Result<std::shared_ptr<Tls>> Tls::load(const Credentials& credentials) {
  return makeContext(credentials, false);
}
Result<std::shared_ptr<Tls>> Tls::loadForClient(const Credentials& credentials) {
  return makeContext(credentials, true);
}

Status TlsContext::configure(const Credentials& credentials, bool onlyClient) {
  const ErrorQueueScope scope;
  transportMethod_ = makeTransportMethod();
  context_.reset(SSL_CTX_new(TLS_method()));
  SSL_CTX* context = context_.get();
  if (!transportMethod_ || context == nullptr ||
      SSL_CTX_set_min_proto_version(context, onlyClient ? TLS1_2_VERSION : TLS1_3_VERSION) != 1 ||
      (onlyClient && SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20") != 1) ||
      SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_session_id_context(context, kContextName, sizeof kContextName) != 1 ||
      SSL_CTX_set_ciphersuites(context, kCipherSuites) != 1) {
    return openSslError("setting up TLS");
  }
  // No resumption, so that each connection is judged by the credentials of its own time. And always a fresh
  // key exchange, whatever the system's configuration says, so that a stolen cluster key opens no recording.
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN | SSL_MODE_AUTO_RETRY);
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_default_read_buffer_len(context, kReadAheadBytes);
  SSL_CTX_set_client_hello_cb(context, onClientHello, nullptr);
  // With a cluster key there are no authorities, so every certificate fails.
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_cert_verify_callback(context, verifyCertificate, nullptr);
  X509_VERIFY_PARAM* checks = SSL_CTX_get0_param(context);
  X509_VERIFY_PARAM_set_flags(checks, X509_V_FLAG_PARTIAL_CHAIN);
  X509_VERIFY_PARAM_set_hostflags(checks,
                                  X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);

  auto loaded = loadCredentials(credentials, *context, onlyClient);
  if (!loaded) return loaded.error();
  loaded_ = *std::move(loaded);
  peerName_ = credentials.peerName;
  if (isUri(peerName_)) uriMismatch_ = notForName(printable(peerName_));
  if (usesClusterKey()) {
    SSL_CTX_set_psk_use_session_callback(context, offerClusterKey);
    SSL_CTX_set_psk_find_session_callback(context, findClusterKey);
  }
  if (peerName_.empty()) return {};
  const SslOwned<SSL, SSL_free> trial(SSL_new(context));
  if (!trial) return openSslError("setting up TLS");
  const Status status = expectName(*trial, peerName_);
  return status ? status : status.error().withContext("tlsPeerName");
}

Status TlsContext::checkDates() const {
  const ErrorQueueScope scope;
  const X509* own = SSL_CTX_get0_certificate(context_.get());
  if (own == nullptr) return {};
  const time_t now = time(nullptr);
  if (ASN1_TIME_cmp_time_t(X509_get0_notAfter(own), now) <= 0)
    return Error(ErrorCode::InvalidArgument, "tlsCertificate: the certificate has expired");
  if (ASN1_TIME_cmp_time_t(X509_get0_notBefore(own), now) > 0)
    return Error(ErrorCode::InvalidArgument, "tlsCertificate: the certificate is not valid yet");
  return {};
}

bool TlsContext::sameAs(const Tls& other) const {
  const auto& that = static_cast<const TlsContext&>(other);
  return loaded_.clusterKeys == that.loaded_.clusterKeys &&
         loaded_.chainDigests == that.loaded_.chainDigests &&
         loaded_.authorityDigests == that.loaded_.authorityDigests && peerName_ == that.peerName_;
}

int TlsContext::verifyCertificate(X509_STORE_CTX* chain, void*) {
  if (X509_verify_cert(chain) != 1) return 0;
  auto* ssl = static_cast<SSL*>(X509_STORE_CTX_get_ex_data(chain, SSL_get_ex_data_X509_STORE_CTX_idx()));
  TlsSession& session = sessionOf(ssl);
  const std::string& wanted = session.context->peerName_;
  if (SSL_is_server(ssl) == 1 || !isUri(wanted) || hasUri(*X509_STORE_CTX_get0_cert(chain), wanted)) return 1;
  session.objection = session.context->uriMismatch_;
  X509_STORE_CTX_set_error(chain, X509_V_ERR_HOSTNAME_MISMATCH);
  return 0;
}

// Left to itself, OpenSSL would answer each of these with an alert that tells the dialler nothing.
int TlsContext::onClientHello(SSL* ssl, int* alert, void*) {
  TlsSession& session = sessionOf(ssl);
  const unsigned char* extension = nullptr;
  size_t sizeBytes = 0;
  const bool offersKey = SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_psk, &extension, &sizeBytes) == 1;
  if (!session.context->usesClusterKey()) {
    if (!offersKey) return SSL_CLIENT_HELLO_SUCCESS;
    session.objection = "the peer uses a cluster key, and this node certificates";
    *alert = SSL_AD_ACCESS_DENIED;
    return SSL_CLIENT_HELLO_ERROR;
  }
  const std::string_view name = firstKeyNameIn(std::as_bytes(std::span(extension, sizeBytes)));
  for (const ClusterKey& key : session.context->loaded_.clusterKeys) {
    if (key.fingerprint != name) continue;
    session.clusterKey = &key;
    return SSL_CLIENT_HELLO_SUCCESS;
  }
  session.objection = offersKey ? "the peer's cluster key is not one of this node's"
                                : "the peer offered no cluster key, and may use certificates";
  *alert = SSL_AD_UNKNOWN_PSK_IDENTITY;
  return SSL_CLIENT_HELLO_ERROR;
}

Result<std::unique_ptr<TlsSession>> TlsContext::newSession() const {
  auto session = std::make_unique<TlsSession>();
  session->context = shared_from_this();
  session->ssl.reset(SSL_new(context_.get()));
  if (!session->ssl || SSL_set_app_data(session->ssl.get(), session.get()) != 1)
    return openSslError("starting TLS");
  BIO* transport = BIO_new(transportMethod_.get());
  if (transport == nullptr) return openSslError("starting TLS");
  SSL_set_bio(session->ssl.get(), transport, transport);
  return session;
}

Tls::Stream TlsContext::dial(Loop& loop, std::unique_ptr<ByteStream> stream, const Address& dialled) {
  const ErrorQueueScope scope;
  auto session = newSession();
  if (!session) return session.error();
  SSL& ssl = *(*session)->ssl;
  SSL_set_connect_state(&ssl);
  if (usesClusterKey()) {
    (*session)->clusterKey = &loaded_.clusterKeys.front();
  } else {
    const std::string host = dialled.isUnix ? "localhost" : dialled.host;
    if (Status status = expectName(ssl, peerName_.empty() ? host : peerName_); !status) return status.error();
  }
  return makeTlsStream(loop, std::move(stream), *std::move(session), {});
}

Tls::Stream TlsContext::accept(Loop& loop, std::unique_ptr<ByteStream> stream, FrameTag tag, Bytes refusal) {
  const ErrorQueueScope scope;
  auto session = newSession();
  if (!session) return session.error();
  SSL_set_accept_state((*session)->ssl.get());
  if (tag == 0)
    return makeTlsStream(loop, std::move(stream), *std::move(session), {refusal.begin(), refusal.end()});
  ByteVector frame(sizeof(StreamFrameHeader) + roundUp(refusal.size(), 8));
  ByteWriter writer(frame.data());
  writer.write(StreamFrameHeader{static_cast<uint32_t>(refusal.size()), tag});
  writer.put(refusal);
  return makeTlsStream(loop, std::move(stream), *std::move(session), std::move(frame));
}

// OpenSSL has seen to all this already. It is asked again because the price of a mistake is so high.
Status TlsSession::checkProof() const {
  // There is a group only if this handshake exchanged keys, since a session made from a cluster key has none
  // to inherit. The peer's public key is no test: a KEM such as X25519MLKEM768 gives the dialler none.
  const bool forwardSecret = SSL_get_negotiated_group(ssl.get()) != NID_undef;
  const bool proved = context->usesClusterKey() ? clusterKey != nullptr && SSL_session_reused(ssl.get()) == 1
                                                : SSL_get0_peer_certificate(ssl.get()) != nullptr &&
                                                      SSL_get_verify_result(ssl.get()) == X509_V_OK;
  if (proved && forwardSecret) return {};
  return Error(ErrorCode::PermissionDenied, "the peer did not prove itself over a fresh key exchange");
}

}  // namespace errand::detail
