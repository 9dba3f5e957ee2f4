// How a backend starts space-guest, and where it then finds it.
#pragma once

#include <array>
#include <csignal>
#include <cstdint>
#include <string_view>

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

/// Of both sockets there, since no server of the workload will want it.
constexpr uint16_t dns_port = 53;

/// The host's own choice may pace its packets, which only wastes time on loopback.
constexpr const char* congestion_control = "reno";

/// Every template has these.
constexpr std::array<std::pair<const char*, std::string_view>, 3> fixtures{{
    {"etc/hostname", "space\n"},
    {"etc/hosts",
     "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
     "127.0.1.1\tspace\n"},
    {"etc/resolv.conf", "nameserver 127.0.0.53\n"},
}};

/// In the sandbox's network namespace.
constexpr const char* socket_name = "@space-guest";

/// CRIU can save the guest only while it is dumpable. Only signals from outside the sandbox count.
constexpr int dumpable_signal = SIGUSR1;
constexpr int undumpable_signal = SIGUSR2;

/// The name of the guest's own processes within those limits.
constexpr const char* shepherd_name = "space-shepherd";

constexpr const char* path = "/dev/.space/space-guest";

/// In a container, `space-guest enter` connects here before there is any workload. It is sent the
/// three parts of an os::confinement, the last with the listener. It answers only with an error.
constexpr const char* door_path = "/dev/.space/door.sock";

}  // namespace space::guest_contract
