#pragma once

#include <linux/filter.h>

#include <vector>

#include "messages/result.hpp"

namespace space::launcher {

/// syscall_policy.hpp as a BPF program, with the rules that depend on arguments.
///
/// The kernel compiles it anew for each sandbox, in time that grows with its length. So it tests
/// runs of numbers, which takes a quarter of the instructions that libseccomp would use.
class seccomp_filter {
 public:
  seccomp_filter();

  /// For this thread and all that it starts. Needs CAP_SYS_ADMIN, since no_new_privs would break
  /// sudo.
  result<> install() const;

 private:
  std::vector<sock_filter> program_;
};

}  // namespace space::launcher
