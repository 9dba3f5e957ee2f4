#include "guest/port_relay.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <array>
#include <csignal>

#include "messages/bytes.hpp"
#include "runtime/os/files.hpp"

namespace space::guest {
namespace {

template <class Address>
result<os::unique_fd> connect_within(int family, const Address& address, uint16_t port) {
  const std::string action = concat("connect to port ", port);
  os::unique_fd socket = SPACE_FD(::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), action);
  SPACE_SYS(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
            action);
  return socket;
}

result<os::unique_fd> connect_to_loopback(uint16_t port) {
  auto four =
      connect_within(AF_INET, sockaddr_in{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}, port);
  if (four) return four;
  auto six =
      connect_within(AF_INET6, sockaddr_in6{AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT}, port);
  return six ? std::move(six) : std::move(four);
}

/// One direction. It reads only when all that it read before is written.
struct flow {
  int from;
  int to;
  bytes buffer = bytes::allocate(128 << 10);
  bytes unwritten;
  uint64_t total = 0;
  bool has_ended = false;
  int problem = 0;

  pollfd wanted() const {
    if (has_ended) return {-1};
    return unwritten.empty() ? pollfd{from, POLLIN} : pollfd{to, POLLOUT};
  }

  /// True as it ends.
  bool advance() {
    ssize_t count = 1;
    if (unwritten.empty()) {
      count = ::read(from, buffer.data(), buffer.size());
      if (count > 0) unwritten = buffer.first(count);
    }
    if (count > 0) count = ::write(to, unwritten.data(), unwritten.size());
    if (count > 0) {
      unwritten = unwritten.after(count);
      total += count;
    } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
      problem = count == 0 ? 0 : errno;
      has_ended = true;
    }
    return has_ended;
  }
};

}  // namespace

result<> relay_port(uint16_t port) {
  const os::unique_fd socket = SPACE_TRY(connect_to_loopback(port));
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  for (const int fd : {socket.get(), STDIN_FILENO, STDOUT_FILENO})
    SPACE_TRY(os::set_nonblocking(fd));
  std::signal(SIGPIPE, SIG_IGN);

  flow inward{STDIN_FILENO, socket.get()};
  flow outward{socket.get(), STDOUT_FILENO};
  while (!inward.has_ended || !outward.has_ended) {
    std::array ready{inward.wanted(), outward.wanted(), pollfd{STDOUT_FILENO}};
    SPACE_SYS(::poll(ready.data(), ready.size(), -1), "wait");
    if (ready[2].revents != 0) {  // The client has gone: the server must not take that for an end.
      const linger reset{.l_onoff = 1};
      ::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
      break;
    }
    if (ready[0].revents != 0 && inward.advance()) ::shutdown(socket.get(), SHUT_WR);
    if (ready[1].revents != 0 && outward.advance()) {
      // The kernel tells of a reset once, to a write or to a read.
      if (outward.problem != 0 || inward.problem == ECONNRESET) break;
      SPACE_TRY(os::write_all(STDERR_FILENO, concat(outward.total, '\n')));
    }
  }
  return {};
}

}  // namespace space::guest
