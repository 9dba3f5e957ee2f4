#pragma once

#include "runtime/os/fd.hpp"

namespace space {

/// Runs a template's startup command in a new sandbox, and blocks until it is ready.
result<> run_startup(os::unique_fd channel, const pb::Template& info);

}  // namespace space
