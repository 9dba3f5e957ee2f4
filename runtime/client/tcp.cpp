#include "runtime/client/tcp.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <memory>

#include "runtime/os/text.hpp"

namespace space::tcp {
namespace {

constexpr int stream_type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr int probe_seconds = 10;
constexpr int dead_after_ms = 40'000;

/// So that an address that swallows packets leaves time for the next.
constexpr auto patience_before_next = std::chrono::seconds(3);

void set_option(int socket, int level, int name, int value) {
  ::setsockopt(socket, level, name, &value, sizeof value);
}

result<os::unique_fd> connect_one(const addrinfo& target, deadline until) {
  os::unique_fd socket = SPACE_FD(::socket(target.ai_family, stream_type, 0), "make a socket");
  set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket.get(), SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket.get(), IPPROTO_TCP, TCP_KEEPIDLE, probe_seconds);
  set_option(socket.get(), IPPROTO_TCP, TCP_KEEPINTVL, probe_seconds);
  set_option(socket.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, dead_after_ms);
  if (::connect(socket.get(), target.ai_addr, target.ai_addrlen) != 0 && errno != EINPROGRESS) {
    return os::fail_errno("connect");
  }
  SPACE_TRY(await(socket.get(), POLLOUT, until));
  int problem = 0;
  socklen_t size = sizeof problem;
  SPACE_SYS(::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &problem, &size), "connect");
  if (problem != 0) return failure(os::system_error(problem, "connect"));
  return socket;
}

}  // namespace

result<os::unique_fd> connect(const std::string& host, uint16_t port, deadline until) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int problem = ::getaddrinfo(host.c_str(), concat(port).c_str(), &hints, &found)) {
    return fail(code::NOT_FOUND, "look up ", in_quotes(host), ": ", ::gai_strerror(problem));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  for (; found->ai_next != nullptr; found = found->ai_next) {
    const deadline next_at = deadline::clock::now() + patience_before_next;
    if (auto socket = connect_one(*found, std::min(until, next_at))) return socket;
  }
  return connect_one(*found, until);
}

result<> await(int socket, short events, deadline until) {
  for (pollfd watched{socket, events};;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - deadline::clock::now());
    if (left.count() <= 0) return fail(code::INTERRUPTED, "no answer in time");
    if (::poll(&watched, 1, static_cast<int>(left.count())) > 0) return {};
  }
}

os::unique_fd listener::accept() const {
  return os::unique_fd(::accept4(socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

result<listener> listen_on_loopback(uint16_t port, bool is_ipv6) {
  sockaddr_in four{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  sockaddr_in6 six{AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT};
  auto* address = is_ipv6 ? reinterpret_cast<sockaddr*>(&six) : reinterpret_cast<sockaddr*>(&four);
  socklen_t size = is_ipv6 ? sizeof six : sizeof four;
  const std::string action = concat("listen on ", is_ipv6 ? "[::1]:" : "127.0.0.1:", port);
  os::unique_fd socket = SPACE_FD(::socket(address->sa_family, stream_type, 0), action);
  set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);  // Its connections inherit this.
  SPACE_SYS(::bind(socket.get(), address, size), action);
  SPACE_SYS(::listen(socket.get(), SOMAXCONN), action);
  SPACE_SYS(::getsockname(socket.get(), address, &size), action);
  return listener{std::move(socket), ntohs(is_ipv6 ? six.sin6_port : four.sin_port)};
}

}  // namespace space::tcp
