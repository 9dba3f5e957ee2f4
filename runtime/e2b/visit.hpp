#pragma once

#include "runtime/e2b/passes.hpp"
#include "runtime/e2b/roster.hpp"
#include "runtime/remote/gateway.hpp"

namespace space::e2b {

/// What all connections share.
struct house {
  SSL_CTX* tls;  // Or null.
  int stopping;  // Becomes readable.
  std::string domain;
  passes& issuer;
  remote::gateway& node;
};

/// Authorises and routes each request, until the connection ends.
void serve_connection(const house& shared, roster::seat& seat);

}  // namespace space::e2b
