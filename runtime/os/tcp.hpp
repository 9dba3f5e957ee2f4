#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>

namespace space::os {

inline int set_option(int socket, int level, int name, int value) {
  return ::setsockopt(socket, level, name, &value, sizeof value);
}

/// No delay for small writes, and a peer that has vanished is noticed within two minutes. The
/// connections of a listener inherit this.
inline void tune_tcp(int socket) {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 10);
}

/// So that the peer cannot take the close for an orderly end.
inline void reset_on_close(int socket) {
  const linger at_once{.l_onoff = 1};
  ::setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

}  // namespace space::os
