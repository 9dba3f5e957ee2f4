#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>

#include "runtime/egress/rule.hpp"
#include "runtime/egress/tls.hpp"
#include "tests/fuzz/targets.hpp"

namespace space::fuzz {

void tls_hello(std::string_view input) {
  static egress::impersonator node(signed_key::make_authority("fuzz").value().to_pem());
  egress::impersonator::hello_check check{.host = "api.test"};
  const owned<SSL> session = node.accept(check).value();
  ::SSL_set_bio(
      session.get(),
      ::BIO_new_mem_buf(input.empty() ? "" : input.data(), static_cast<int>(input.size())),
      ::BIO_new(::BIO_s_mem()));
  const int status = ::SSL_do_handshake(session.get());
  ::ERR_clear_error();
  assert(status != 1);
  std::array<char, 1> sent{};
  constexpr char handshake_record = 22;
  ::BIO_read(::SSL_get_wbio(session.get()), sent.data(), sent.size());
  if (sent[0] != handshake_record) return;

  // The node has answered as that host.
  const char* name = ::SSL_get_servername(session.get(), TLSEXT_NAMETYPE_host_name);
  assert(name == nullptr || egress::normal_host(name) == check.host);
  const unsigned char* protocol = nullptr;
  unsigned size = 0;
  ::SSL_get0_alpn_selected(session.get(), &protocol, &size);
  assert(size == 0 || std::string(protocol, protocol + size).starts_with("http/1."));
}

}  // namespace space::fuzz
