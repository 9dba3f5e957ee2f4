// Which system calls a sandbox may make. It follows moby's default profile.
#pragma once

#include <string_view>
#include <vector>

namespace space::launcher {

/// Allowed with any arguments. A name that this architecture lacks is skipped.
std::vector<std::string_view> allowed_syscalls();

/// Refused with EPERM, as for an unprivileged user. Any other call gets ENOSYS, so that a program
/// which tries a newer one falls back.
std::vector<std::string_view> privileged_syscalls();

}  // namespace space::launcher
