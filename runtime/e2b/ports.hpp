#pragma once

#include "runtime/e2b/context.hpp"

namespace space::e2b {

/// Passes one request to a server in the sandbox, on a connection of its own, and the response
/// back. A body that was read already is given as `body`. If nothing listens, the system error is
/// ECONNREFUSED.
result<> forward_to_port(sandbox_context& at, uint16_t port, std::string_view body = {});

}  // namespace space::e2b
