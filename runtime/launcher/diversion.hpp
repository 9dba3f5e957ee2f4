#pragma once

#include "runtime/os/fd.hpp"

namespace space::launcher {

struct guest_sockets {
  os::unique_fd resolver;
  os::unique_fd outbound;
};

/// Sets up the caller's new network namespace: only loopback, on which every TCP connection to
/// another address arrives at `outbound` with that address unchanged.
result<guest_sockets> divert_network();

}  // namespace space::launcher
