// How a backend starts space-guest, and where it then finds it.
#pragma once

namespace space::guest_contract {

/// `space-guest serve N` inherits its listening socket here, and after it N cgroup files. A process
/// that writes "0" to each of those has moved within the workload's limits.
constexpr int listener_fd = 3;

/// In the sandbox's network namespace.
constexpr const char* socket_name = "@space-guest";

/// The name of the guest's own processes within those limits.
constexpr const char* shepherd_name = "space-shepherd";

constexpr const char* path = "/dev/.space/space-guest";

}  // namespace space::guest_contract
