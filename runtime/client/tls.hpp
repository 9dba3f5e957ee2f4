// The client's end of TLS.
#pragma once

#include <openssl/types.h>

#include <memory>

#include "messages/multiplexer.hpp"
#include "runtime/client/tcp.hpp"

namespace space {

using tls_trust = std::shared_ptr<SSL_CTX>;

/// Trusts the certificates in a PEM file, and only those; with no file, the system's store.
result<tls_trust> load_trust(const std::string& ca_file);

/// Carries a multiplexer's bytes over a non-blocking socket, which must outlive it.
class tls_stream {
 public:
  /// Blocks. There is no stream unless the peer has proved to be `host`. Only a connection that
  /// was cut short is INTERRUPTED: trying again would cure nothing else.
  static result<std::unique_ptr<tls_stream>> open(const tls_trust& trust, int socket,
                                                  const std::string& host, tcp::deadline until);

  explicit tls_stream(SSL* session) : session_(session) {}
  tls_stream(const tls_stream&) = delete;
  tls_stream& operator=(const tls_stream&) = delete;
  ~tls_stream();

  /// As those of os::link.
  result<std::optional<frame>> receive(multiplexer& frames);
  void flush(multiplexer& frames);

 private:
  SSL* session_;
  std::string record_;  // A write that would block must be repeated with the same bytes.
};

}  // namespace space
