// From an Exec request to a running program. This runs in a shepherd, within the workload's limits.
#pragma once

#include <sys/types.h>

#include <array>
#include <functional>

#include "messages/result.hpp"

namespace space::guest {

/// Stdin, stdout and stderr: pipes, or three times the same terminal.
using standard_fds = std::array<int, 3>;

/// Returns the pid once the program runs, or how it failed to start. `announce` runs in the child
/// before exec, on the parent's memory, so it may only make system calls.
tl::expected<pid_t, pb::Exit> launch(const pb::Exec& request, const standard_fds& fds,
                                     const std::function<void()>& announce);

/// Looks up what nearly every program needs, so that the first command finds it in the caches.
void warm_up();

pb::Exit not_started(const std::string& why);

}  // namespace space::guest
