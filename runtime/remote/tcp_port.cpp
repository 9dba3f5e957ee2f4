#include "runtime/remote/tcp_port.hpp"

#include <netdb.h>
#include <netinet/in.h>

#include "runtime/node/certificates.hpp"
#include "runtime/os/text.hpp"

namespace space::remote {

std::string bare_host(const endpoint& where) {
  const std::string& host = where.host;
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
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
