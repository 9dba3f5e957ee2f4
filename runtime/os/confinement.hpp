// The last steps into a sandbox, the same whether the launcher or an engine made its namespaces.
#pragma once

#include <string>
#include <vector>

#include "runtime/os/fd.hpp"

namespace space::os {

/// Made once by launcher/diversion.hpp and launcher/seccomp.hpp, whose libraries the guest lacks.
struct confinement {
  std::string routes;  // Netlink messages, as is the next.
  std::string rules;
  std::string filter;  // A seccomp program.
};

/// Descriptors below this are free to be laid out before exec.
constexpr int first_reserved_fd = 100;

/// Sets up the caller's new network namespace: only loopback, on which every TCP connection to
/// another address arrives at the guest with that address unchanged.
result<> divert_network(const confinement& plan);

/// Gives the guest's listener for those connections its options.
result<> tune_outbound(int listener);

/// Installs the filter, and keeps the few capabilities that root in a sandbox has. Needs
/// CAP_SYS_ADMIN, since no_new_privs would break sudo.
result<> give_up_privileges(const confinement& plan);

/// Does both, and runs space-guest as messages/guest_contract.hpp says. Returns only if it fails.
result<> become_guest(const confinement& plan, unique_fd listener,
                      const std::vector<unique_fd>& cgroup_doors);

}  // namespace space::os
