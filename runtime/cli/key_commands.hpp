// The syntax of `key`, which space-admin has too. Each declares its words and parses the line.
#pragma once

#include "runtime/cli/command_line.hpp"

namespace space::cli {

result<pb::CreateKey> parse_new_key(command_line& line);
result<std::vector<std::string>> parse_key_names(command_line& line);

}  // namespace space::cli
