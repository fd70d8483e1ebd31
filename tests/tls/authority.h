// Credentials that are made while the tests run.
#pragma once

#include <errand/transport/base/security.h>

#include <memory>

namespace errand::test {

struct CertificateTerms {
  std::string commonName = "node";
  /// In OpenSSL's notation. Empty is none.
  std::string names = "IP:127.0.0.1,DNS:localhost";
  long validFromDay = -1;
  long validToDay = 1;
  std::string passphrase{};
};

class Authority {
 public:
  /// With a parent, it is an intermediate.
  explicit Authority(const std::string& name, const Authority* parent = nullptr);
  ~Authority();

  /// A chain and its key, with the root as the authority to trust.
  Credentials issue(const CertificateTerms& terms = {}) const;
  const std::string& rootPem() const { return rootPem_; }

 private:
  struct Signed;
  std::unique_ptr<Signed> own_;
  std::string rootPem_;
  std::string intermediatesPem_;
};

std::string freshClusterKey();

}  // namespace errand::test
