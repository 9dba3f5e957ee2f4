// The two TLS sessions of an inspected connection.
#pragma once

#include <map>
#include <mutex>

#include "runtime/node/certificates.hpp"

namespace space::egress {

/// What every context of spaced has: TLS 1.2 or later, and no buffers while it is idle.
owned<SSL_CTX> make_tls_context(bool is_server);

/// Plays any host towards sandboxes, with certificates of the authority that they trust.
class impersonator {
 public:
  /// What the client's hello must say, and what was wrong with it. It outlives the handshake.
  struct hello_check {
    std::string host;
    std::string other_name;
    bool needs_http2 = false;
  };

  explicit impersonator(const pem_pair& authority);

  /// Any thread may call.
  result<owned<SSL>> accept(hello_check& check);

 private:
  struct leaf {
    signed_key identity;
    time_t made;
  };

  result<signed_key> identity_of(const std::string& host);

  result<signed_key> authority_;
  owned<SSL_CTX> context_;
  std::mutex mutex_;
  std::map<std::string, leaf> leaves_;
  std::shared_ptr<EVP_PKEY> leaf_key_;
};

/// Connects to upstreams, and verifies them against the host's trust store.
class verifier {
 public:
  explicit verifier(const std::string& roots) : roots_(roots) {}

  /// The first call parses the trust store, which is too slow for spaced's start.
  owned<SSL> connect(const std::string& host);

  /// Why its handshake failed, if the certificate was the cause.
  static std::string certificate_problem(const SSL* session);

 private:
  void prepare();

  const std::string& roots_;
  std::once_flag prepared_;
  owned<SSL_CTX> context_{nullptr, nullptr};
};

}  // namespace space::egress
