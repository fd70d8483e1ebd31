#pragma once

#include <openssl/pem.h>
#include <openssl/x509.h>

#include <string>

#include "harness.h"

namespace peers {

/// A key and a certificate for "localhost" that it has signed itself. They last until the process ends.
struct Certificate {
  Certificate() {
    X509_NAME* name = X509_get_subject_name(certificate);
    const auto* host = reinterpret_cast<const unsigned char*>("localhost");
    if (key == nullptr || X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, host, -1, -1, 0) != 1 ||
        X509_set_issuer_name(certificate, name) != 1 || X509_set_pubkey(certificate, key) != 1 ||
        X509_gmtime_adj(X509_getm_notBefore(certificate), -60) == nullptr ||
        X509_gmtime_adj(X509_getm_notAfter(certificate), 3600) == nullptr ||
        X509_sign(certificate, key, EVP_sha256()) == 0)
      fail("OpenSSL", "could not make a certificate");
  }

  std::string keyPem() const {
    return written(
        [&](BIO* to) { PEM_write_bio_PrivateKey(to, key, nullptr, nullptr, 0, nullptr, nullptr); });
  }
  std::string certificatePem() const {
    return written([&](BIO* to) { PEM_write_bio_X509(to, certificate); });
  }

  EVP_PKEY* const key = EVP_EC_gen("P-256");
  X509* const certificate = X509_new();

 private:
  template <class Write>
  static std::string written(Write write) {
    BIO* memory = BIO_new(BIO_s_mem());
    write(memory);
    char* text = nullptr;
    const long sizeBytes = BIO_get_mem_data(memory, &text);
    return {text, static_cast<size_t>(sizeBytes)};
  }
};

}  // namespace peers
