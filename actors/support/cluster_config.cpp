#include "actors/support/cluster_config.hpp"

#include <dlfcn.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <caf/io/middleman.hpp>
#include <caf/openssl/manager.hpp>
#include <caf/openssl/publish.hpp>
#include <caf/openssl/remote_actor.hpp>
#include <caf/type_erased_value.hpp>

#include "runtime/client/tcp.hpp"
#include "runtime/os/socket.hpp"

// OpenSSL needs the thread's error queue to be empty before these, and CAF never empties it. One
// failed connection, even a stranger's, would then end all the others. These stand in for libssl's.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" int SSL_read(SSL* session, void* data, int size) {
  static const auto real = reinterpret_cast<decltype(&SSL_read)>(::dlsym(RTLD_NEXT, "SSL_read"));
  ::ERR_clear_error();
  return real(session, data, size);
}

extern "C" int SSL_write(SSL* session, const void* data, int size) {
  static const auto real = reinterpret_cast<decltype(&SSL_write)>(::dlsym(RTLD_NEXT, "SSL_write"));
  ::ERR_clear_error();
  return real(session, data, size);
}
// NOLINTEND(readability-identifier-naming)

namespace space {
namespace {

/// As add_message_type does, less the streams and vectors of T, which triple the time to compile.
template <class T>
void add_type(caf::actor_system_config& config, const std::string& name) {
  config.type_names_by_rtti.emplace(typeid(T), name);
  config.value_factories_by_name.emplace(name, &caf::make_type_erased_value<T>);
  config.value_factories_by_rtti.emplace(typeid(T), &caf::make_type_erased_value<T>);
}

}  // namespace

cluster_config::cluster_config() {
  std::apply(
      [this]<class... Message>(const Message&... example) {
        (add_type<Message>(*this, example.GetTypeName()), ...);
      },
      wire_types());
  add_type<frame>(*this, "space.frame");
  add_type<stream_end>(*this, "space.stream_end");
  add_type<stream_peer>(*this, "space.stream_peer");
  add_type<session_actor>(*this, "space.session_actor");
  add_type<scheduler_actor>(*this, "space.scheduler_actor");
  add_type<lifecycle_sink>(*this, "space.lifecycle_sink");
  add_type<peer_actors>(*this, "space.peer_actors");

  load<caf::io::middleman>();
  load<caf::openssl::manager>();
  set("middleman.workers", 0);
  set("middleman.heartbeat-interval", caf::timespan(heartbeat_interval));
  hang_up_after(std::chrono::milliseconds(0));
  set("logger.inline-output", true);
}

void cluster_config::hang_up_after(std::chrono::milliseconds silence) {
  set("middleman.connection-timeout", caf::timespan(silence));
}

void cluster_config::stay_silent() { set("middleman.heartbeat-interval", caf::timespan(0)); }

result<> cluster_config::present(const tls_identity& identity) {
  // CAF reads files, for each connection. These never touch a disk.
  for (const auto& [pem, path] : {std::pair(&identity.ca_certificate, &openssl_cafile),
                                  std::pair(&identity.certificate, &openssl_certificate),
                                  std::pair(&identity.key, &openssl_key)}) {
    if (pem->empty()) return fail(code::INVALID, "a certificate or a key is missing");
    pem_files_.push_back(SPACE_TRY(os::memory_file(*pem)));
    *path = concat("/proc/self/fd/", pem_files_.back().get());
  }
  return {};
}

result<uint16_t> publish_daemon(const daemon_actor& daemon, const std::string& host,
                                uint16_t port) {
  const auto opened = caf::openssl::publish(daemon, port, host.c_str(), true);
  if (opened) return *opened;
  return fail(code::INTERNAL, "cannot listen on ", host, ':', port,
              " (admin.listen): ", daemon.home_system().render(opened.error()));
}

result<daemon_actor> reach_daemon(caf::actor_system& system, const std::string& host,
                                  uint16_t port) {
  // CAF connects to one host at a time, and would wait minutes for one that is cut off.
  const auto answers =
      tcp::connect(host, port, std::chrono::steady_clock::now() + std::chrono::seconds(3))
          .map([](const auto&) {});
  if (!answers)
    return fail(code::INTERRUPTED, "cannot reach the node at ", host, ':', port, ": ",
                answers.error().message);
  auto daemon = caf::openssl::remote_actor<daemon_actor>(system, host, port);
  if (daemon) return std::move(*daemon);
  return fail(code::INTERRUPTED, "cannot join the node at ", host, ':', port, ": ",
              system.render(daemon.error()));
}

}  // namespace space
