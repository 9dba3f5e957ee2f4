// Starts the user's own programs, which are looked for on PATH.
#pragma once

#include <string>
#include <vector>

#include "runtime/os/fd.hpp"

namespace space::os {

/// In place of a descriptor: /dev/null.
constexpr int nowhere = -1;

struct program_options {
  int input = nowhere;
  int output = nowhere;
  int errors = STDERR_FILENO;
  bool has_own_session = false;  // Our terminal's signals then pass it by.
};

/// NOT_FOUND if PATH has no such program.
result<pid_t> start_program(std::vector<std::string> words, const program_options& options);

/// Blocks, and yields the status as a shell would give it.
result<int> run_program(const std::vector<std::string>& words, const program_options& options);

}  // namespace space::os
