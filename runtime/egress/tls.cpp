#include "runtime/egress/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <array>

#include "runtime/egress/address.hpp"
#include "runtime/egress/rule.hpp"

namespace space::egress {
namespace {

constexpr auto http1_protocols = std::to_array<unsigned char>(
    {8, 'h', 't', 't', 'p', '/', '1', '.', '1', 8, 'h', 't', 't', 'p', '/', '1', '.', '0'});

impersonator::hello_check& check_of(SSL* session) {
  return *static_cast<impersonator::hello_check*>(SSL_get_app_data(session));
}

int check_name(SSL* session, int* /*alert*/, void* /*unused*/) {
  const char* name = ::SSL_get_servername(session, TLSEXT_NAMETYPE_host_name);
  if (name == nullptr || normal_host(name).value_or("") == check_of(session).host)
    return SSL_TLSEXT_ERR_OK;
  check_of(session).other_name = name;
  return SSL_TLSEXT_ERR_ALERT_FATAL;
}

int choose_protocol(SSL* session, const unsigned char** chosen, unsigned char* size,
                    const unsigned char* offered, unsigned offered_size, void* /*unused*/) {
  if (::SSL_select_next_proto(const_cast<unsigned char**>(chosen), size, http1_protocols.data(),
                              http1_protocols.size(), offered,
                              offered_size) == OPENSSL_NPN_NEGOTIATED)
    return SSL_TLSEXT_ERR_OK;
  check_of(session).needs_http2 = true;
  return SSL_TLSEXT_ERR_ALERT_FATAL;
}

}  // namespace

owned<SSL_CTX> make_tls_context(bool is_server) {
  owned<SSL_CTX> context(::SSL_CTX_new(is_server ? ::TLS_server_method() : ::TLS_client_method()),
                         ::SSL_CTX_free);
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);  // Tickets need no memory.
  ::SSL_CTX_set_num_tickets(context.get(), 1);
  ::SSL_CTX_set_options(context.get(),
                        is_server ? SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE : 0);
  ::SSL_CTX_set_ciphersuites(
      context.get(), "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
  return context;
}

impersonator::impersonator(const pem_pair& authority)
    : authority_(signed_key::from_pem(authority)), context_(make_tls_context(true)) {
  SSL_CTX_set_tlsext_servername_callback(context_.get(), check_name);
  ::SSL_CTX_set_alpn_select_cb(context_.get(), choose_protocol, nullptr);
}

result<signed_key> impersonator::identity_of(const std::string& host) {
  constexpr size_t max_leaves = 4096;
  constexpr int valid_days = 30;
  constexpr time_t reused_s = 86'400;
  const time_t now = ::time(nullptr);
  std::unique_lock lock(mutex_);
  if (const auto found = leaves_.find(host);
      found != leaves_.end() && std::abs(now - found->second.made) < reused_s)
    return found->second.identity;
  const std::shared_ptr<EVP_PKEY> key = leaf_key_;
  lock.unlock();
  signed_key made = SPACE_TRY(SPACE_TRY(authority_).issue(std::array{host}, valid_days, key.get()));
  lock.lock();
  leaf_key_ = made.key;
  if (leaves_.size() >= max_leaves) leaves_.clear();
  leaves_[host] = {made, now};
  return made;
}

result<owned<SSL>> impersonator::accept(hello_check& check) {
  const signed_key identity = SPACE_TRY(identity_of(check.host));
  owned<SSL> session(::SSL_new(context_.get()), ::SSL_free);
  if (!session || ::SSL_use_cert_and_key(session.get(), identity.certificate.get(),
                                         identity.key.get(), nullptr, 1) != 1)
    return fail(code::INTERNAL, openssl_problem());
  SSL_set_app_data(session.get(), &check);
  ::SSL_set_accept_state(session.get());
  return session;
}

void verifier::prepare() {
  std::call_once(prepared_, [this] {
    context_ = make_tls_context(false);
    ::SSL_CTX_set_verify(context_.get(), SSL_VERIFY_PEER, nullptr);
    ::SSL_CTX_set_alpn_protos(context_.get(), http1_protocols.data(), 1 + http1_protocols[0]);
    ::SSL_CTX_set_default_verify_dir(context_.get());
    X509_STORE* trusted = ::SSL_CTX_get_cert_store(context_.get());
    ::X509_STORE_set_flags(trusted, X509_V_FLAG_PARTIAL_CHAIN);
    const owned<BIO> text(::BIO_new_mem_buf(roots_.data(), static_cast<int>(roots_.size())),
                          ::BIO_free_all);
    while (X509* root = ::PEM_read_bio_X509_AUX(text.get(), nullptr, nullptr, nullptr)) {
      ::X509_STORE_add_cert(trusted, root);
      ::X509_free(root);
    }
    ::ERR_clear_error();
  });
}

owned<SSL> verifier::connect(const std::string& host) {
  prepare();
  owned<SSL> session(::SSL_new(context_.get()), ::SSL_free);
  X509_VERIFY_PARAM* expected = ::SSL_get0_param(session.get());
  ::X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  if (parse_address(host)) {
    ::X509_VERIFY_PARAM_set1_ip_asc(expected, host.c_str());
  } else {
    ::X509_VERIFY_PARAM_set1_host(expected, host.data(), host.size());
    if (host == node_host) ::X509_VERIFY_PARAM_add1_host(expected, "localhost", 0);
    SSL_set_tlsext_host_name(session.get(), host.c_str());
  }
  ::SSL_set_connect_state(session.get());
  return session;
}

std::string verifier::certificate_problem(const SSL* session) {
  const long verdict = ::SSL_get_verify_result(session);
  return verdict == X509_V_OK ? "" : ::X509_verify_cert_error_string(verdict);
}

}  // namespace space::egress
