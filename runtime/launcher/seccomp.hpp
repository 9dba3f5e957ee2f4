#pragma once

#include <string>

namespace space::launcher {

/// syscall_policy.hpp as a BPF program, with the rules that depend on arguments.
///
/// The kernel compiles it anew for each sandbox, in time that grows with its length. So it tests
/// runs of numbers, which takes a quarter of the instructions that libseccomp would use.
std::string seccomp_program();

}  // namespace space::launcher
