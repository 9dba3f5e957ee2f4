#pragma once

#include "messages/result.hpp"

namespace space::cli {

/// What `space` exits with. An error is printed, and becomes `own_error_status`.
using exit_status = result<int>;

constexpr int own_error_status = 125;

constexpr int signal_status(int signal) { return 128 + signal; }

}  // namespace space::cli
