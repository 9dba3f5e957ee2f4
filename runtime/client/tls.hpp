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

/// What an error tells the user to do about a certificate.
struct tls_advice {
  std::string_view wrong_name =
      "use a name that it has, or add this one to remote.names in the node's config";
  std::string_view untrusted =
      "SPACE_CA_FILE names the certificate of the authority that signed it";
};

/// Carries bytes over a non-blocking socket, which must outlive it.
class tls_stream {
 public:
  /// Blocks. There is no stream unless the peer has proved to be `host`. Only a connection that
  /// was cut short is INTERRUPTED: trying again would cure nothing else.
  static result<std::unique_ptr<tls_stream>> open(const tls_trust& trust, int socket,
                                                  const std::string& host, tcp::deadline until,
                                                  const tls_advice& advice = {});

  explicit tls_stream(SSL* session) : session_(session) {}
  tls_stream(const tls_stream&) = delete;
  tls_stream& operator=(const tls_stream&) = delete;
  ~tls_stream();

  /// As those of os::link.
  result<std::optional<frame>> receive(multiplexer& frames);
  void flush(multiplexer& frames);

  /// For other protocols. These block. A count of zero is the end.
  result<size_t> read_some(std::span<char> room, tcp::deadline until);
  result<> write_all(std::string_view data, tcp::deadline until);

 private:
  /// After a call that did nothing: blocks until it is worth repeating.
  result<> await_socket(tcp::deadline until);
  failure closed(int kind);

  SSL* session_;
  std::string record_;  // A write that would block must be repeated with the same bytes.
};

}  // namespace space
