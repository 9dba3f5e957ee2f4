#include "runtime/remote/tcp_port.hpp"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>

#include "runtime/egress/address.hpp"
#include "runtime/node/certificates.hpp"
#include "runtime/os/text.hpp"

namespace space::remote {

std::string bare_host(const endpoint& where) {
  const std::string& host = where.host;
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

std::string origin_of(const sockaddr_storage& peer) {
  if (peer.ss_family == AF_INET) {
    std::array<char, INET_ADDRSTRLEN> text{};
    return ::inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in&>(peer).sin_addr, text.data(),
                       text.size());
  }
  egress::address place;
  std::ranges::copy(reinterpret_cast<const sockaddr_in6&>(peer).sin6_addr.s6_addr,
                    place.octets.begin());
  if (place.is_v4()) return place.text();
  std::ranges::fill(std::span(place.octets).last<8>(), 0);
  return place.text() + "/64";
}

result<os::unique_fd> bind_port(endpoint& where, std::string_view key) {
  const std::string action =
      concat("cannot listen on ", printable(where.host), ':', where.port, " (", key, ')');
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int problem =
      ::getaddrinfo(bare_host(where).c_str(), concat(where.port).c_str(), &hints, &first);
  if (problem != 0) return fail(code::INVALID, action, ": ", ::gai_strerror(problem));
  const owned<addrinfo> found(first, ::freeaddrinfo);

  os::unique_fd socket =
      SPACE_FD(::socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), action);
  const int on = 1;
  const int off = 0;
  // The connections of the last spaced linger for a minute.
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (found->ai_family == AF_INET6)
    ::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  SPACE_SYS(::bind(socket.get(), found->ai_addr, found->ai_addrlen), action);

  sockaddr_in6 bound{};  // Either family has its port in the same place.
  socklen_t size = sizeof bound;
  SPACE_SYS(::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&bound), &size), action);
  where.port = ntohs(bound.sin6_port);
  return socket;
}

}  // namespace space::remote
