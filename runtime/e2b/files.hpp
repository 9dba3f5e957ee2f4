#pragma once

#include "runtime/e2b/context.hpp"

namespace space::e2b {

/// The service `filesystem.Filesystem`: all but the contents of files.
result<> serve_filesystem(sandbox_context& at);

/// GET and POST of /files.
result<> serve_contents(sandbox_context& at, const std::string& path);

}  // namespace space::e2b
