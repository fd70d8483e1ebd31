#include <errand/transport/tls/credentials.h>

#include <errand/transport/base/fd.h>

#include <fcntl.h>
#include <openssl/hmac.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>

namespace errand::detail {
namespace {

constexpr size_t kMaxFileBytes = 4 << 20;
constexpr size_t kMinClusterKeyBytes = 32;
constexpr std::string_view kSpace = " \t\r\n";

using Certificate = SslOwned<X509, X509_free>;

/// One credential, which comes as text or from a file.
class Material : Immovable {
 public:
  Material(std::string_view option, const std::string& text, const std::string& path, bool secret)
      : option_(option), text_(text), path_(path), secret_(secret) {}
  ~Material() { OPENSSL_cleanse(contents_.data(), contents_.size()); }

  bool given() const { return !text_.empty() || !path_.empty(); }

  /// A secret's path is left out, since the likeliest mistake is to give the secret in its place.
  Error bad(std::string_view problem) const {
    const std::string where = path_.empty() ? "" : secret_ ? "File" : concat("File ", printable(path_));
    return {ErrorCode::InvalidArgument, concat(option_, where, ": ", problem)};
  }

  Result<std::string_view> read() {
    if (!given() || (!text_.empty() && !path_.empty())) {
      return Error(ErrorCode::InvalidArgument,
                   concat("set ", given() ? "only " : "", "one of ", option_, " and ", option_, "File"));
    }
    if (path_.empty()) return std::string_view(text_);
    if (path_.find("-----BEGIN") != std::string::npos) {
      return Error(ErrorCode::InvalidArgument,
                   concat(option_, "File: expected a path; PEM text goes in ", option_));
    }
    const Fd file(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) return bad(systemError("cannot open it", errno).message());
    for (ssize_t got = 1; got != 0;) {
      const size_t have = contents_.size();
      if (have > kMaxFileBytes) return bad(concat("it is larger than ", formatBytes(kMaxFileBytes)));
      contents_.resize(have + kStepBytes);
      got = ::read(file.get(), contents_.data() + have, kStepBytes);
      if (got < 0 && errno != EINTR) return bad(systemError("cannot read it", errno).message());
      contents_.resize(have + std::max<ssize_t>(got, 0));
    }
    return std::string_view(contents_);
  }

  Result<SslOwned<BIO, BIO_free>> readPem() {
    const auto text = read();
    if (!text) return text.error();
    if (text->size() > kMaxFileBytes) return bad(concat("it is larger than ", formatBytes(kMaxFileBytes)));
    SslOwned<BIO, BIO_free> source(BIO_new_mem_buf(text->data(), static_cast<int>(text->size())));
    if (!source) return bad(openSslReason());
    return source;
  }

 private:
  static constexpr size_t kStepBytes = 16 << 10;

  const std::string_view option_;
  const std::string& text_;
  const std::string& path_;
  const bool secret_;
  std::string contents_;
};

// Without this, OpenSSL would ask at the terminal.
int noPassphrase(char*, int, int, void* asked) {
  if (asked != nullptr) *static_cast<bool*>(asked) = true;
  return -1;
}

Result<std::vector<Certificate>> readCertificates(Material& material, std::string& digests,
                                                  uint64_t& expiry) {
  const auto source = material.readPem();
  if (!source) return source.error();
  std::vector<Certificate> all;
  while (X509* next = PEM_read_bio_X509(source->get(), nullptr, noPassphrase, nullptr))
    all.emplace_back(next);
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
    return material.bad(concat("certificate ", all.size() + 1, " is damaged (", openSslReason(), ")"));
  if (all.empty()) return material.bad("expected PEM text with a certificate, and found none");
  for (const Certificate& each : all) {
    unsigned char digest[32];
    if (X509_digest(each.get(), EVP_sha256(), digest, nullptr) != 1) return material.bad(openSslReason());
    digests += hexOf(digest);
    tm end{};
    if (ASN1_TIME_to_tm(X509_get0_notAfter(each.get()), &end) != 1) return material.bad(openSslReason());
    const auto seconds = static_cast<uint64_t>(std::max<time_t>(timegm(&end), 1));
    expiry = expiry == 0 ? seconds : std::min(expiry, seconds);
  }
  return all;
}

Status useCertificate(Material& certificate, Material& key, SSL_CTX& context, LoadedCredentials& loaded) {
  const auto chain = readCertificates(certificate, loaded.chainDigests, loaded.chainExpiry);
  if (!chain) return chain.error();
  for (const Certificate& each : *chain) {
    const long used = each == chain->front() ? SSL_CTX_use_certificate(&context, each.get())
                                             : SSL_CTX_add1_chain_cert(&context, each.get());
    if (used != 1) return certificate.bad(openSslReason());
  }

  const auto source = key.readPem();
  if (!source) return source.error();
  bool locked = false;
  const SslOwned<EVP_PKEY, EVP_PKEY_free> parsed(
      PEM_read_bio_PrivateKey(source->get(), nullptr, noPassphrase, &locked));
  if (locked) return key.bad("the key has a passphrase; remove it with `openssl pkey`");
  if (!parsed) return key.bad("expected PEM text with a private key, and found none");
  if (X509_check_private_key(chain->front().get(), parsed.get()) != 1)
    return key.bad("it is not the key of the certificate");
  if (SSL_CTX_use_PrivateKey(&context, parsed.get()) != 1) return key.bad(openSslReason());
  return {};
}

Status trust(Material& authorities, SSL_CTX& context, LoadedCredentials& loaded) {
  const auto all = readCertificates(authorities, loaded.authorityDigests, loaded.authorityExpiry);
  if (!all) return all.error();
  for (const Certificate& each : *all) {
    if (X509_STORE_add_cert(SSL_CTX_get_cert_store(&context), each.get()) != 1)
      return authorities.bad(openSslReason());
  }
  return {};
}

bool derive(std::string_view key, std::string_view purpose, std::array<unsigned char, 32>& into) {
  return HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
              reinterpret_cast<const unsigned char*>(purpose.data()), purpose.size(), into.data(),
              nullptr) != nullptr;
}

Result<std::vector<ClusterKey>> readClusterKeys(Material& material) {
  const auto text = material.read();
  if (!text) return text.error();
  constexpr std::string_view kAdvice = "; `openssl rand -hex 32` makes a good one";
  std::vector<ClusterKey> keys;
  for (size_t at = text->find_first_not_of(kSpace); at != std::string_view::npos;) {
    const std::string_view key = text->substr(at, text->find_first_of(kSpace, at) - at);
    at = text->find_first_not_of(kSpace, at + key.size());
    if (std::any_of(key.begin(), key.end(), [](char c) { return c < '!' || c > '~'; }))
      return material.bad(concat("key ", keys.size() + 1, " is not printable ASCII", kAdvice));
    if (key.size() < kMinClusterKeyBytes) {
      return material.bad(
          concat("key ", keys.size() + 1, " is shorter than ", kMinClusterKeyBytes, " characters", kAdvice));
    }
    ClusterKey& added = keys.emplace_back();
    std::array<unsigned char, 32> digest{};
    if (!derive(key, "errand cluster key", added.secret) || !derive(key, "errand key fingerprint", digest))
      return material.bad(openSslReason());
    added.fingerprint = hexOf(std::span(digest).first(8));
  }
  if (keys.empty()) return material.bad(concat("it holds no key", kAdvice));
  return keys;
}

}  // namespace

Result<LoadedCredentials> loadCredentials(const Credentials& credentials, SSL_CTX& context, bool onlyClient) {
  Material certificate("tlsCertificate", credentials.certificate, credentials.certificateFile, false);
  Material key("tlsKey", credentials.key, credentials.keyFile, true);
  Material authorities("tlsAuthorities", credentials.authorities, credentials.authoritiesFile, false);
  Material clusterKey("tlsClusterKey", credentials.clusterKey, credentials.clusterKeyFile, true);
  LoadedCredentials loaded;
  if (clusterKey.given()) {
    if (certificate.given() || key.given() || authorities.given() || !credentials.peerName.empty())
      return Error(ErrorCode::InvalidArgument,
                   "TLS takes a cluster key or the certificate options, not both");
    auto keys = readClusterKeys(clusterKey);
    if (!keys) return keys.error();
    loaded.clusterKeys = *std::move(keys);
    return loaded;
  }
  const bool anonymous = onlyClient && !certificate.given() && !key.given();
  if (Status status = anonymous ? Status() : useCertificate(certificate, key, context, loaded); !status)
    return status.error();
  if (Status status = trust(authorities, context, loaded); !status) return status.error();
  return loaded;
}

}  // namespace errand::detail
