// How a backend starts space-guest, and where it then finds it.
#pragma once

#include <cstdint>

namespace space::guest_contract {

/// `space-guest serve N` inherits three sockets, and after them N cgroup files. A process that
/// writes "0" to each of those has moved within the workload's limits.
constexpr int listener_fd = 3;
constexpr int resolver_fd = 4;
constexpr int outbound_fd = 5;  // Accepts the TCP connections that would leave the sandbox.
constexpr int first_cgroup_fd = 6;

/// 198.18.0.1 is the sandbox's own, and the rest of 198.18.0.0/15 stands in for names.
constexpr uint32_t own_address = 0xc612'0001;
constexpr uint32_t last_stand_in = 0xc613'fffe;

/// 127.0.0.53, as templates' resolv.conf has it.
constexpr uint32_t resolver_address = 0x7f00'0035;

/// In the sandbox's network namespace.
constexpr const char* socket_name = "@space-guest";

/// The name of the guest's own processes within those limits.
constexpr const char* shepherd_name = "space-shepherd";

constexpr const char* path = "/dev/.space/space-guest";

}  // namespace space::guest_contract
