#pragma once

#include <string>

#include "messages/result.hpp"

namespace space {

/// What one CAF peer presents, and whom it trusts. All PEM.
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
