// TCP sockets, all non-blocking.
#pragma once

#include <chrono>
#include <string>

#include "runtime/os/fd.hpp"

namespace space::tcp {

using deadline = std::chrono::steady_clock::time_point;

/// Blocks, and tries each of the host's addresses. The socket notices a dead peer within a minute.
result<os::unique_fd> connect(const std::string& host, uint16_t port, deadline until);

/// Blocks until the socket is ready for one of poll's `events`.
result<> await(int socket, short events, deadline until);

struct listener {
  os::unique_fd socket;
  uint16_t port = 0;

  /// Nothing if nobody is waiting.
  os::unique_fd accept() const;
};

/// On 127.0.0.1, or else ::1. Port zero is any that is free.
result<listener> listen_on_loopback(uint16_t port, bool is_ipv6 = false);

}  // namespace space::tcp
