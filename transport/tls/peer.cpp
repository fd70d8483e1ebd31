#include <errand/transport/tls/peer.h>

#include <arpa/inet.h>
#include <openssl/x509v3.h>

namespace errand::detail {
namespace {

std::string textOf(const unsigned char* data, int sizeBytes) {
  const std::string_view text(reinterpret_cast<const char*>(data), std::max(sizeBytes, 0));
  // Never cut short, or two names could read alike.
  return printable(text, 4 * text.size());
}

std::string textOf(const ASN1_STRING* string) {
  return textOf(ASN1_STRING_get0_data(string), ASN1_STRING_length(string));
}

std::string textOf(const X509_NAME* name) {
  const SslOwned<BIO, BIO_free> text(BIO_new(BIO_s_mem()));
  if (!text || X509_NAME_print_ex(text.get(), name, 0, XN_FLAG_RFC2253 & ~ASN1_STRFLGS_ESC_MSB) < 0)
    return {};
  unsigned char* data = nullptr;
  const long sizeBytes = BIO_get_mem_data(text.get(), &data);
  return textOf(data, static_cast<int>(sizeBytes));
}

std::string commonNameIn(const X509_NAME* name) {
  const int index = X509_NAME_get_index_by_NID(name, NID_commonName, -1);
  if (index < 0 || X509_NAME_get_index_by_NID(name, NID_commonName, index) >= 0) return {};
  unsigned char* data = nullptr;
  const int sizeBytes =
      ASN1_STRING_to_UTF8(&data, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(name, index)));
  std::string text = textOf(data, sizeBytes);
  OPENSSL_free(data);
  return text;
}

SslOwned<GENERAL_NAMES, GENERAL_NAMES_free> alternativeNamesIn(const X509& certificate) {
  return SslOwned<GENERAL_NAMES, GENERAL_NAMES_free>(
      static_cast<GENERAL_NAMES*>(X509_get_ext_d2i(&certificate, NID_subject_alt_name, nullptr, nullptr)));
}

void addAlternativeName(const GENERAL_NAME& name, PeerIdentity& identity) {
  if (name.type == GEN_DNS) identity.dnsNames.push_back(textOf(name.d.dNSName));
  if (name.type == GEN_URI) identity.uris.push_back(textOf(name.d.uniformResourceIdentifier));
  if (name.type != GEN_IPADD) return;
  const int sizeBytes = ASN1_STRING_length(name.d.iPAddress);
  char text[INET6_ADDRSTRLEN];
  if (sizeBytes != 4 && sizeBytes != 16) return;
  if (inet_ntop(sizeBytes == 4 ? AF_INET : AF_INET6, ASN1_STRING_get0_data(name.d.iPAddress), text,
                sizeof text))
    identity.ipAddresses.emplace_back(text);
}

std::string wantedName(SSL& session) {
  X509_VERIFY_PARAM* wanted = SSL_get0_param(&session);
  if (const char* host = X509_VERIFY_PARAM_get0_host(wanted, 0)) return printable(host);
  char* address = X509_VERIFY_PARAM_get1_ip_asc(wanted);
  std::string text = address != nullptr ? address : "the address";
  OPENSSL_free(address);
  return text;
}

std::string faultInCertificate(SSL& session, long verdict) {
  switch (verdict) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
      return notForName(wantedName(session));
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return "the peer's certificate, or an authority's, has expired";
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
      return "the peer's certificate is from an unknown authority";
    default:
      return concat("the peer's certificate is not acceptable: ", X509_verify_cert_error_string(verdict));
  }
}

/// Empty if the alert says nothing of credentials.
std::string_view meaningOfAlert(int alert, bool usesClusterKey) {
  switch (alert) {
    case SSL_AD_UNKNOWN_CA:
      return "to the peer, this node's certificate is from an unknown authority";
    case SSL_AD_CERTIFICATE_EXPIRED:
      return "the peer says that this node's certificate, or an authority's, has expired";
    case SSL_AD_BAD_CERTIFICATE:
      return "the peer says that this node's certificate is not for the name dialled, or not valid yet";
    case SSL_AD_UNSUPPORTED_CERTIFICATE:
      return "the peer refused this node's certificate, which must allow both client and server use";
    case SSL_AD_UNKNOWN_PSK_IDENTITY:
      return usesClusterKey ? "the peer does not have this node's cluster key"
                            : "the peer uses a cluster key, and this node certificates";
    case SSL_AD_ACCESS_DENIED:
      return usesClusterKey ? "the peer uses certificates, and this node a cluster key" : "";
    default:
      return "";
  }
}

}  // namespace

Result<PeerIdentity> identityIn(const X509& certificate) {
  unsigned char digest[32];
  if (X509_digest(&certificate, EVP_sha256(), digest, nullptr) != 1)
    return openSslError("reading the peer's certificate");
  PeerIdentity identity{.proof = PeerIdentity::Proof::Certificate,
                        .fingerprint = hexOf(digest),
                        .subject = textOf(X509_get_subject_name(&certificate)),
                        .issuer = textOf(X509_get_issuer_name(&certificate)),
                        .commonName = commonNameIn(X509_get_subject_name(&certificate))};
  const auto names = alternativeNamesIn(certificate);
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i)
    addAlternativeName(*sk_GENERAL_NAME_value(names.get(), i), identity);
  return identity;
}

bool hasUri(const X509& certificate, std::string_view uri) {
  const auto names = alternativeNamesIn(certificate);
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    const GENERAL_NAME& name = *sk_GENERAL_NAME_value(names.get(), i);
    if (name.type != GEN_URI) continue;
    const ASN1_STRING* text = name.d.uniformResourceIdentifier;
    const auto* start = reinterpret_cast<const char*>(ASN1_STRING_get0_data(text));
    if (uri == std::string_view(start, ASN1_STRING_length(text))) return true;
  }
  return false;
}

std::string notForName(std::string_view name) {
  return concat("the peer's certificate is not for ", name,
                ", which must be one of its subject alternative names");
}

Error explainFailure(SSL& session, bool usesClusterKey) {
  const auto denied = [](std::string_view why) {
    return Error(ErrorCode::PermissionDenied, std::string(why));
  };
  // A session made from a cluster key has no verdict on a certificate.
  const long verdict = SSL_session_reused(&session) == 1 ? X509_V_OK : SSL_get_verify_result(&session);
  if (verdict != X509_V_OK) {
    return denied(usesClusterKey ? "the peer uses certificates, and this node a cluster key"
                                 : faultInCertificate(session, verdict));
  }
  const unsigned long code = ERR_peek_last_error();
  const int reason = ERR_GET_LIB(code) == ERR_LIB_SSL ? ERR_GET_REASON(code) : 0;
  if (reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE) return denied("the peer has no certificate");
  if (reason == SSL_R_BINDER_DOES_NOT_VERIFY)
    return denied("the peer does not have the cluster key it names");
  if (reason == SSL_R_UNSUPPORTED_PROTOCOL || reason == SSL_R_TLSV1_ALERT_PROTOCOL_VERSION)
    return denied("the peer does not speak TLS 1.3");
  if (const auto meaning = meaningOfAlert(reason - SSL_AD_REASON_OFFSET, usesClusterKey); !meaning.empty())
    return denied(meaning);
  if (code == 0 && (SSL_get_shutdown(&session) & SSL_RECEIVED_SHUTDOWN) != 0)
    return {ErrorCode::Disconnected, "the peer closed the connection"};
  return {ErrorCode::Protocol, concat("TLS failed: ", openSslReason())};
}

}  // namespace errand::detail
