#pragma once

#include "runtime/e2b/context.hpp"

namespace space::e2b {

/// Sandboxes and snapshots: what the SDKs send to E2B_API_URL.
result<> serve_api(api_context& at);

}  // namespace space::e2b
