#pragma once

#include "runtime/egress/policy.hpp"
#include "runtime/os/fd.hpp"

namespace space::egress {

/// Asks the host's resolver, and so blocks. The best address comes first.
result<std::vector<located>> resolve(const std::string& host);

/// A TCP socket that has begun to connect.
result<os::unique_fd> begin_connecting(const address& place, uint16_t port);

}  // namespace space::egress
