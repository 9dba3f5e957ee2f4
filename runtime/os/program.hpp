// Starts the host's programs, which are looked for on PATH.
#pragma once

#include <optional>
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
  bool has_own_session = false;                         // Our terminal's signals then pass it by.
  std::optional<std::vector<std::string>> environment;  // In place of ours.
};

/// NOT_FOUND if PATH has no such program.
result<pid_t> start_program(const std::vector<std::string>& words, const program_options& options);

/// These block, and yield the status as a shell would give it.
result<int> await_program(pid_t child);
result<int> run_program(const std::vector<std::string>& words, const program_options& options);

}  // namespace space::os
