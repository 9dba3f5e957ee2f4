#include "runtime/remote/entrance.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>

#include <algorithm>

#include "runtime/egress/address.hpp"
#include "runtime/node/log.hpp"
#include "runtime/node/private_state.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"
#include "runtime/remote/tcp_port.hpp"

namespace space::remote {
namespace {

constexpr const char* authority_file = "remote-ca.pem";
constexpr int certificate_days = 3650;  // Its key is in memory only, and goes when spaced does.

bool is_host(const std::string& name) {
  return egress::parse_address(name) ||
         (!name.empty() &&
          name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_*") == std::string::npos);
}

result<std::vector<std::string>> own_names(const config& settings, const std::string& listened,
                                           const std::string& host_name) {
  std::vector<std::string> names;
  auto add = [&names](const std::string& name) {
    if (is_host(name) && std::ranges::count(names, name) == 0) names.push_back(name);
  };
  for (const std::string& given : settings.remote_names) {
    std::string name = bare_host({lower_case(trim(given))});
    if (name.ends_with('.')) name.pop_back();
    if (!is_host(name)) {
      return fail(code::INVALID, "remote.names: ", in_quotes(given),
                  " is not a host name or an address");
    }
    add(name);
  }
  add(lower_case(host_name));
  if (listened != "0.0.0.0" && listened != "::") add(listened);
  for (const char* loopback : {"localhost", "127.0.0.1", "::1"}) add(loopback);
  return names;
}

result<> present_own(SSL_CTX* tls, const std::vector<std::string>& names, const state_folder& state,
                     private_state& kept) {
  const pem_pair authority = SPACE_TRY(kept.lasting_authority("SPACE remote CA"));
  const signed_key own =
      SPACE_TRY(SPACE_TRY(signed_key::from_pem(authority)).issue(names, certificate_days));
  if (::SSL_CTX_use_cert_and_key(tls, own.certificate.get(), own.key.get(), nullptr, 1) != 1)
    return fail(code::INTERNAL, "use the node's certificate: ", openssl_problem());
  SPACE_TRY(os::replace_file(state.folder.get(), authority_file, authority.certificate, 0644));
  std::string listed;
  for (const std::string& name : names) listed += concat(listed.empty() ? "" : " ", name);
  log::info("remote clients need this file as SPACE_CA_FILE, and one of these names",
            {{"file", concat(state.path, '/', authority_file)}, {"names", listed}});
  return {};
}

result<> present_operators(SSL_CTX* tls, const config& settings) {
  const std::string& chain = settings.remote_certificate_file;
  const std::string& key = settings.remote_key_file.empty() ? chain : settings.remote_key_file;
  // For OpenSSL does not say why it cannot open a file.
  if (auto opened = os::open_at(AT_FDCWD, chain, O_RDONLY); !opened)
    return within(opened.error(), "remote.certificate_file");
  if (auto opened = os::open_at(AT_FDCWD, key, O_RDONLY); !opened)
    return within(opened.error(), "remote.key_file");
  // Or it would ask the terminal for a password.
  ::SSL_CTX_set_default_passwd_cb(tls, [](char*, int, int, void*) { return -1; });
  if (::SSL_CTX_use_certificate_chain_file(tls, chain.c_str()) != 1) {
    return fail(code::INVALID, "remote.certificate_file: ", chain,
                " is not a usable chain of PEM certificates: ", openssl_problem());
  }
  if (::SSL_CTX_use_PrivateKey_file(tls, key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      ::SSL_CTX_check_private_key(tls) != 1) {
    return fail(
        code::INVALID, "remote.key_file: ", key,
        " does not hold the certificate's key, as PEM with no password: ", openssl_problem());
  }
  if (::X509_cmp_current_time(::X509_get0_notAfter(::SSL_CTX_get0_certificate(tls))) < 0)
    log::warning("remote.certificate_file has expired, so clients will refuse it");
  return {};
}

result<std::shared_ptr<SSL_CTX>> make_context() {
  std::shared_ptr<SSL_CTX> tls(::SSL_CTX_new(::TLS_server_method()), ::SSL_CTX_free);
  if (!tls || SSL_CTX_set_min_proto_version(tls.get(), TLS1_2_VERSION) != 1 ||
      ::SSL_CTX_set_cipher_list(tls.get(), "ECDHE+AESGCM:ECDHE+CHACHA20") != 1) {
    return fail(code::INTERNAL, "set up TLS: ", openssl_problem());
  }
  // Frames say where they end, and no client resumes a session.
  ::SSL_CTX_set_options(tls.get(),
                        SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_TICKET);
  ::SSL_CTX_set_num_tickets(tls.get(), 0);
  SSL_CTX_set_session_cache_mode(tls.get(), SSL_SESS_CACHE_OFF);
  return tls;
}

/// Accepted sockets inherit these. A client that has vanished is noticed within about a minute, and
/// the runs that it held then end.
result<> tune(int listener) {
  struct option {
    int level;
    int name;
    int value;
  };
  for (const option& each :
       {option{IPPROTO_TCP, TCP_NODELAY, 1}, option{SOL_SOCKET, SO_KEEPALIVE, 1},
        option{IPPROTO_TCP, TCP_KEEPIDLE, 30}, option{IPPROTO_TCP, TCP_KEEPINTVL, 10},
        option{IPPROTO_TCP, TCP_KEEPCNT, 3}}) {
    SPACE_SYS(::setsockopt(listener, each.level, each.name, &each.value, sizeof each.value),
              "set up the remote port");
  }
  return {};
}

}  // namespace

result<entrance> entrance::open(config& settings, const state_folder& state, private_state& kept,
                                const std::string& host_name) {
  if (!settings.remote_listen) return entrance();
  endpoint& where = *settings.remote_listen;
  entrance made = SPACE_TRY(listen(where, "remote.listen"));
  SPACE_TRY(made.secure(settings, where, state, kept, host_name));
  log::info("listening for remote clients",
            {{"address", concat("tls://", where.host, ':', where.port)}});
  return made;
}

result<entrance> entrance::listen(endpoint& where, std::string_view key) {
  entrance made{SPACE_TRY(bind_port(where, key))};
  SPACE_TRY(tune(made.listener.get()));
  SPACE_SYS(::listen(made.listener.get(), SOMAXCONN), "cannot listen on ", where.host, ':',
            where.port);
  return made;
}

result<> entrance::secure(const config& settings, const endpoint& where, const state_folder& state,
                          private_state& kept, const std::string& host_name) {
  tls = SPACE_TRY(make_context());
  if (!settings.remote_certificate_file.empty()) return present_operators(tls.get(), settings);
  if (!settings.remote_key_file.empty())
    return fail(code::INVALID, "remote.key_file needs remote.certificate_file");
  const auto names = SPACE_TRY(own_names(settings, bare_host(where), host_name));
  return present_own(tls.get(), names, state, kept);
}

}  // namespace space::remote
