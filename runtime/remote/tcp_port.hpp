#pragma once

#include "runtime/node/config.hpp"
#include "runtime/os/fd.hpp"

namespace space::remote {

/// "[::1]" is "::1".
std::string bare_host(const endpoint& where);

/// Binds without listening, and replaces port 0 with the port that it got. Until the socket listens
/// it only reserves the port: another with SO_REUSEADDR can serve it. `key` is for errors. Blocks.
result<os::unique_fd> bind_port(endpoint& where, std::string_view key);

}  // namespace space::remote
