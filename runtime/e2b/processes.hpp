#pragma once

#include "runtime/e2b/context.hpp"

namespace space::e2b {

/// The service `process.Process`: commands and terminals.
result<> serve_processes(sandbox_context& at);

}  // namespace space::e2b
