#include "authority.h"

#include <errand/transport/tls/openssl.h>

#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include <stdexcept>

namespace errand::test {
namespace {

using detail::SslOwned;

void require(bool done) {
  if (!done) throw std::runtime_error(std::string(detail::openSslReason()));
}

template <class Write>
std::string pemOf(Write write) {
  const SslOwned<BIO, BIO_free> text(BIO_new(BIO_s_mem()));
  require(write(text.get()) == 1);
  char* data = nullptr;
  const auto sizeBytes = static_cast<size_t>(BIO_get_mem_data(text.get(), &data));
  return {data, sizeBytes};
}

const unsigned char* unsignedText(const std::string& text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

}  // namespace

struct Authority::Signed {
  Signed(const CertificateTerms& terms, bool isAuthority, const Signed* issuer) {
    constexpr long kDaySeconds = 86400;
    if (issuer == nullptr) issuer = this;
    X509_set_version(certificate.get(), X509_VERSION_3);
    X509_gmtime_adj(X509_getm_notBefore(certificate.get()), terms.validFromDay * kDaySeconds);
    X509_gmtime_adj(X509_getm_notAfter(certificate.get()), terms.validToDay * kDaySeconds);
    const SslOwned<X509_NAME, X509_NAME_free> subject(X509_NAME_new());
    X509_NAME_add_entry_by_txt(subject.get(), "CN", MBSTRING_UTF8, unsignedText(terms.commonName),
                               static_cast<int>(terms.commonName.size()), -1, 0);
    X509_set_subject_name(certificate.get(), subject.get());
    X509_set_issuer_name(certificate.get(), X509_get_subject_name(issuer->certificate.get()));
    X509_set_pubkey(certificate.get(), key.get());
    extend(NID_basic_constraints, isAuthority ? "critical,CA:TRUE" : "CA:FALSE");
    if (!terms.names.empty()) extend(NID_subject_alt_name, terms.names);
    require(X509_sign(certificate.get(), issuer->key.get(), EVP_sha256()) > 0);
  }

  void extend(int kind, const std::string& value) const {
    const SslOwned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, nullptr, kind, value.c_str()));
    require(extension && X509_add_ext(certificate.get(), extension.get(), -1) == 1);
  }

  std::string pem() const {
    return pemOf([&](BIO* to) { return PEM_write_bio_X509(to, certificate.get()); });
  }

  SslOwned<EVP_PKEY, EVP_PKEY_free> key{EVP_EC_gen("P-256")};
  SslOwned<X509, X509_free> certificate{X509_new()};
};

Authority::Authority(const std::string& name, const Authority* parent)
    : own_(std::make_unique<Signed>(CertificateTerms{.commonName = name, .names = ""}, true,
                                    parent != nullptr ? parent->own_.get() : nullptr)),
      rootPem_(parent != nullptr ? parent->rootPem_ : own_->pem()),
      intermediatesPem_(parent != nullptr ? own_->pem() + parent->intermediatesPem_ : "") {}

Authority::~Authority() = default;

Credentials Authority::issue(const CertificateTerms& terms) const {
  const Signed leaf(terms, false, own_.get());
  const std::string& phrase = terms.passphrase;
  const std::string key = pemOf([&](BIO* to) {
    return PEM_write_bio_PrivateKey(to, leaf.key.get(), phrase.empty() ? nullptr : EVP_aes_128_cbc(),
                                    unsignedText(phrase), static_cast<int>(phrase.size()), nullptr, nullptr);
  });
  return {.certificate = leaf.pem() + intermediatesPem_, .key = key, .authorities = rootPem_};
}

std::string freshClusterKey() {
  unsigned char bytes[32];
  require(RAND_bytes(bytes, sizeof bytes) == 1);
  return detail::hexOf(bytes);
}

}  // namespace errand::test
