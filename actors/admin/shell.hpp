#pragma once

#include "actors/admin/console.hpp"
#include "actors/admin/options.hpp"

namespace space::admin {

/// Runs the commands on stdin. If that is no terminal, it stops at the first that fails.
exit_status run_shell(const options& given);

}  // namespace space::admin
