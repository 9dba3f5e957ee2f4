// Certificates that spaced makes itself. All text here is PEM.
#pragma once

#include <openssl/types.h>

#include <memory>
#include <span>
#include <string>

#include "messages/result.hpp"

namespace space {

template <class Object>
using owned = std::unique_ptr<Object, void (*)(Object*)>;

struct pem_pair {
  std::string certificate;
  std::string key;
};

/// A key and its certificate.
struct signed_key {
  /// Valid for decades.
  static result<signed_key> make_authority(const std::string& name);
  static result<signed_key> from_pem(const pem_pair& text);

  /// For a TLS peer with these host names or addresses. It has a new key unless one is given.
  result<signed_key> issue(std::span<const std::string> names, int days,
                           EVP_PKEY* existing = nullptr) const;

  pem_pair to_pem() const;

  std::shared_ptr<EVP_PKEY> key;
  std::shared_ptr<X509> certificate;
};

/// OpenSSL's last complaint on this thread, which is then forgotten.
std::string openssl_problem();

/// What one CAF peer presents, and whom it trusts.
struct tls_identity {
  std::string ca_certificate;
  std::string certificate;
  std::string key;
};

struct node_identities {
  tls_identity node;
  tls_identity of_operator;
};

/// Both come from a new authority whose key is then thrown away, so no third can ever be made.
result<node_identities> make_identities();

}  // namespace space
