#include "runtime/client/tls.hpp"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>

#include <array>

#include "runtime/os/text.hpp"

namespace space {
namespace {

std::string first_tls_problem() {
  const unsigned long first = ::ERR_get_error();
  ::ERR_clear_error();
  if (ERR_SYSTEM_ERROR(first)) return std::strerror(ERR_GET_REASON(first));
  const char* reason = ::ERR_reason_error_string(first);
  return reason != nullptr ? reason : "an unknown TLS error";
}

int send_quietly(BIO* socket, const char* data, int size) {
  BIO_clear_retry_flags(socket);
  const auto fd = static_cast<int>(BIO_get_fd(socket, nullptr));
  const ssize_t count = ::send(fd, data, size, MSG_NOSIGNAL);
  if (count >= 0) return static_cast<int>(count);
  // A peer that has hung up shows in the next read, after its last words.
  if (errno != EAGAIN && errno != EINTR) return size;
  BIO_set_retry_write(socket);
  return -1;
}

/// OpenSSL's own would raise SIGPIPE in the program that uses this library.
const BIO_METHOD* quiet_socket() {
  static const BIO_METHOD* const method = [] {
    const BIO_METHOD* usual = ::BIO_s_socket();
    BIO_METHOD* made = ::BIO_meth_new(BIO_TYPE_SOCKET, "quiet socket");
// OpenSSL 3.5 deprecates the getters, and has no other way to borrow a method's functions.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    ::BIO_meth_set_create(made, ::BIO_meth_get_create(usual));
    ::BIO_meth_set_destroy(made, ::BIO_meth_get_destroy(usual));
    ::BIO_meth_set_ctrl(made, ::BIO_meth_get_ctrl(usual));
    ::BIO_meth_set_read(made, ::BIO_meth_get_read(usual));
#pragma GCC diagnostic pop
    ::BIO_meth_set_write(made, send_quietly);
    return made;
  }();
  return method;
}

bool expect_peer(SSL* session, std::string host) {
  X509_VERIFY_PARAM* checks = ::SSL_get0_param(session);
  if (::X509_VERIFY_PARAM_set1_ip_asc(checks, host.c_str()) == 1) return true;
  if (host.ends_with('.')) host.pop_back();
  ::X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  return !host.empty() && ::X509_VERIFY_PARAM_set1_host(checks, host.data(), host.size()) == 1 &&
         SSL_set_tlsext_host_name(session, host.c_str()) == 1;
}

failure handshake_failure(SSL* session, int kind, const std::string& host,
                          const tls_advice& advice) {
  const long verdict = ::SSL_get_verify_result(session);
  const std::string problem = first_tls_problem();
  if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH) {
    return fail(code::DENIED, "its certificate is not for the name ", in_quotes(host), ": ",
                advice.wrong_name);
  }
  if (verdict != X509_V_OK) {
    return fail(code::DENIED, "its certificate is not trusted (",
                ::X509_verify_cert_error_string(verdict), "): ", advice.untrusted);
  }
  if (kind == SSL_ERROR_SSL) return fail(code::PROTOCOL, "the TLS handshake failed: ", problem);
  return fail(code::INTERRUPTED, "the connection was closed during the TLS handshake");
}

}  // namespace

result<tls_trust> load_trust(const std::string& ca_file) {
  ::ERR_clear_error();
  tls_trust trust(::SSL_CTX_new(::TLS_client_method()), ::SSL_CTX_free);
  if (!trust) return fail(code::INTERNAL, "set up TLS: ", first_tls_problem());
  SSL_CTX_set_min_proto_version(trust.get(), TLS1_2_VERSION);
  // Frames have their own ends, so a connection that is cut passes for nothing else.
  ::SSL_CTX_set_options(trust.get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_read_ahead(trust.get(), 1);
  ::SSL_CTX_set_default_read_buffer_len(trust.get(), max_data_bytes / 2);
  ::SSL_CTX_set_verify(trust.get(), SSL_VERIFY_PEER, nullptr);
  if (ca_file.empty()) {
    ::SSL_CTX_set_default_verify_paths(trust.get());
    return trust;
  }
  if (::SSL_CTX_load_verify_file(trust.get(), ca_file.c_str()) != 1) {
    return fail(code::INVALID, "SPACE_CA_FILE ", in_quotes(ca_file), ": ", first_tls_problem());
  }
  // The file may hold an intermediate authority, or the node's own certificate.
  ::X509_VERIFY_PARAM_set_flags(::SSL_CTX_get0_param(trust.get()), X509_V_FLAG_PARTIAL_CHAIN);
  return trust;
}

result<std::unique_ptr<tls_stream>> tls_stream::open(const tls_trust& trust, int socket,
                                                     const std::string& host, tcp::deadline until,
                                                     const tls_advice& advice) {
  SSL* session = ::SSL_new(trust.get());
  BIO* transport = session != nullptr ? ::BIO_new(quiet_socket()) : nullptr;
  if (transport == nullptr) {
    ::SSL_free(session);
    return fail(code::INTERNAL, "set up TLS: ", first_tls_problem());
  }
  auto stream = std::make_unique<tls_stream>(session);
  BIO_set_fd(transport, socket, BIO_NOCLOSE);
  ::SSL_set_bio(session, transport, transport);
  if (!expect_peer(session, host)) return fail(code::INVALID, in_quotes(host), " is no host name");
  for (;;) {
    ::ERR_clear_error();
    const int outcome = ::SSL_connect(session);
    if (outcome == 1) return stream;
    const int kind = ::SSL_get_error(session, outcome);
    if (kind != SSL_ERROR_WANT_READ && kind != SSL_ERROR_WANT_WRITE) {
      return handshake_failure(session, kind, host, advice);
    }
    SPACE_TRY(tcp::await(socket, kind == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, until));
  }
}

tls_stream::~tls_stream() {
  if (::SSL_is_init_finished(session_) == 1 && record_.empty()) ::SSL_shutdown(session_);
  // Closing with bytes unread would reset the connection, and drop our last frames.
  ::recv(::SSL_get_fd(session_), nullptr, INT_MAX, MSG_TRUNC | MSG_DONTWAIT);
  ::SSL_free(session_);
  ::ERR_clear_error();
}

result<std::optional<frame>> tls_stream::receive(multiplexer& frames) {
  for (;;) {
    if (auto arrived = SPACE_TRY(frames.next())) return arrived;
    const std::span<char> room = frames.incoming().room();
    size_t count = 0;
    ::ERR_clear_error();
    if (::SSL_read_ex(session_, room.data(), room.size(), &count) == 1) {
      frames.incoming().received(count);
      continue;
    }
    const int kind = ::SSL_get_error(session_, 0);
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE) return std::nullopt;
    return closed(kind);
  }
}

void tls_stream::flush(multiplexer& frames) {
  constexpr size_t max_pieces = 32;
  frame_encoder& queue = frames.outgoing();
  while (queue.queued_bytes() > 0) {
    if (record_.empty()) {
      std::array<std::string_view, max_pieces> pieces;
      for (const std::string_view piece : std::span(pieces).first(queue.peek(pieces))) {
        record_ += piece.substr(0, SSL3_RT_MAX_PLAIN_LENGTH - record_.size());
      }
    }
    ::ERR_clear_error();
    const int outcome = ::SSL_write(session_, record_.data(), static_cast<int>(record_.size()));
    if (outcome <= 0 && ::SSL_get_error(session_, outcome) == SSL_ERROR_WANT_WRITE) return;
    queue.written(record_.size());  // After any other failure too, which `receive` then reports.
    record_.clear();
  }
}

result<size_t> tls_stream::read_some(std::span<char> room, tcp::deadline until) {
  for (size_t count = 0;;) {
    ::ERR_clear_error();
    if (::SSL_read_ex(session_, room.data(), room.size(), &count) == 1) return count;
    if (::SSL_get_error(session_, 0) == SSL_ERROR_ZERO_RETURN) return 0;
    SPACE_TRY(await_socket(until));
  }
}

result<> tls_stream::write_all(std::string_view data, tcp::deadline until) {
  for (size_t count = 0;;) {
    ::ERR_clear_error();
    if (::SSL_write_ex(session_, data.data(), data.size(), &count) == 1) return {};
    SPACE_TRY(await_socket(until));
  }
}

result<> tls_stream::await_socket(tcp::deadline until) {
  const int kind = ::SSL_get_error(session_, 0);
  if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE) {
    return tcp::await(::SSL_get_fd(session_), kind == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT,
                      until);
  }
  return closed(kind);
}

failure tls_stream::closed(int kind) {
  ::SSL_set_quiet_shutdown(session_, 1);
  return fail(code::INTERRUPTED, "the connection was closed",
              kind == SSL_ERROR_SSL ? ": " + first_tls_problem() : "");
}

}  // namespace space
