#pragma once

#include <sys/types.h>

#include <string>

#include "messages/result.hpp"

namespace space::launcher {

/// "process 7 (python3)", as its sandbox knows it.
std::string describe_process(pid_t on_host);

/// Why CRIU failed. For a dump, whose processes live on, also which of them it failed at.
error explain_criu_log(std::string_view log, bool is_dump);

}  // namespace space::launcher
