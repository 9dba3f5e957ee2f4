#pragma once

#include "messages/result.hpp"

namespace space::cli {

/// All of stdin; or from a terminal one line, after a prompt and with no echo.
result<std::string> read_hidden(std::string_view prompt);

}  // namespace space::cli
