#include "runtime/registry/http_link.hpp"

#include <poll.h>
#include <sys/socket.h>

#include "runtime/registry/http.hpp"

namespace space::registry {
namespace {

constexpr auto dial_patience = std::chrono::seconds(15);

/// A caching registry may first fetch what it is asked for.
constexpr auto longest_silence = std::chrono::seconds(60);

constexpr tls_advice advice{
    .wrong_name = "use a name that it has",
    .untrusted =
        "put its authority's in SSL_CERT_FILE, or in ~/.docker/certs.d/HOST[:PORT]/ca.crt"};

tcp::deadline from_now(std::chrono::seconds wait) { return tcp::deadline::clock::now() + wait; }

result<> open_tunnel(const std::shared_ptr<http_link>& link, const egress::upstream_proxy& proxy,
                     const url& place) {
  const std::string target = place.host_and_port();
  const std::string request = concat("CONNECT ", target, " HTTP/1.1\r\nHost: ", target, "\r\n",
                                     proxy.authorization, "\r\n");
  const int status = SPACE_TRY(http_response::exchange(link, place, request, true)).status();
  if (status / 100 == 2) return {};
  return fail(status >= 500 ? code::INTERRUPTED : code::DENIED, "it refuses a tunnel, with status ",
              status);
}

}  // namespace

http_link::http_link(os::unique_fd socket)
    : socket_(std::move(socket)), buffer_(2 * egress::max_head_bytes, '\0') {}

result<std::shared_ptr<http_link>> http_link::dial(const url& place) {
  const auto proxy = SPACE_TRY(proxy_for(place));
  const std::string proxy_name = proxy ? "the proxy " + proxy->place.text() : "";
  const egress::destination hop =
      proxy ? proxy->place : egress::destination{place.host, place.port_to_dial()};
  auto socket = tcp::connect(hop.host, hop.port, from_now(dial_patience));
  if (!socket) {
    return fail(code::INTERRUPTED, "cannot reach ", proxy ? proxy_name : "it", ": ",
                socket.error().message);
  }
  auto link = std::make_shared<http_link>(std::move(*socket));
  if (!place.is_tls) {
    if (proxy) link->proxy_fields = proxy->authorization;
    return link;
  }
  if (proxy) {
    const result<> opened = open_tunnel(link, *proxy, place);
    if (!opened) return within(opened.error(), proxy_name);
  }
  const tls_trust trust = SPACE_TRY(trust_for(place));
  link->tls_ = SPACE_TRY(
      tls_stream::open(trust, link->socket_.get(), place.host, from_now(dial_patience), advice));
  link->unread = {};  // Nothing from before the handshake may pass for the server's words.
  link->is_idle = true;
  return link;
}

result<> http_link::send(std::string_view data) {
  const tcp::deadline until = from_now(longest_silence);
  if (tls_) return tls_->write_all(data, until);
  while (!data.empty()) {
    SPACE_TRY(tcp::await(socket_.get(), POLLOUT, until));
    const ssize_t count = ::send(socket_.get(), data.data(), data.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      data.remove_prefix(count);
    } else if (errno != EAGAIN && errno != EINTR) {
      return fail(code::INTERRUPTED, "send: ", std::strerror(errno));
    }
  }
  return {};
}

result<size_t> http_link::read_some(std::span<char> room) {
  const tcp::deadline until = from_now(longest_silence);
  if (tls_) return tls_->read_some(room, until);
  for (;;) {
    const ssize_t count = ::recv(socket_.get(), room.data(), room.size(), 0);
    if (count >= 0) return static_cast<size_t>(count);
    if (errno != EAGAIN && errno != EINTR) {
      return fail(code::INTERRUPTED, "receive: ", std::strerror(errno));
    }
    SPACE_TRY(tcp::await(socket_.get(), POLLIN, until));
  }
}

result<bool> http_link::receive() {
  const size_t kept = unread.size();
  if (kept > 0) std::memmove(buffer_.data(), unread.data(), kept);
  unread = {buffer_.data(), kept};
  const size_t count = SPACE_TRY(read_some(std::span(buffer_).subspan(kept)));
  unread = {buffer_.data(), kept + count};
  return count > 0;
}

}  // namespace space::registry
