#pragma once

#include <sys/socket.h>

#include "runtime/node/config.hpp"
#include "runtime/os/fd.hpp"

namespace space::remote {

/// "[::1]" is "::1".
std::string bare_host(const endpoint& where);

/// An IPv4 address, or the /64 of an IPv6 one, since a single host may have all of that.
std::string origin_of(const sockaddr_storage& peer);

/// Binds without listening, and replaces port 0 with the port that it got. Until the socket listens
/// it only reserves the port: another with SO_REUSEADDR can serve it. `key` is for errors. Blocks.
result<os::unique_fd> bind_port(endpoint& where, std::string_view key);

}  // namespace space::remote
