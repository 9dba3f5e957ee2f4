#pragma once

#include "runtime/e2b/context.hpp"

namespace space::e2b {

constexpr uint16_t kernel_port = 49999;

/// Passes the request to the sandbox's kernel, which is put there and started on first use.
result<> serve_code(sandbox_context& at);

}  // namespace space::e2b
