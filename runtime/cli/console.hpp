// What `space` itself prints.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "runtime/cli/exit_status.hpp"

namespace space::cli {

/// Prints a subcommand's result on stdout. A reader that has left is no error of ours: that gives
/// the status of SIGPIPE, quietly.
exit_status print(std::string_view text);

/// One "space: …" line on stderr, made printable.
void say(std::string_view message);

/// Goes on after a failure, as rm(1) does, and says each one.
int try_each(const std::vector<std::string>& names,
             const std::function<result<>(const std::string&)>& action);

}  // namespace space::cli
