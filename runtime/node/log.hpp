// One JSON object a line, on stderr.
#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>

#include "messages/result.hpp"

namespace space::log {

using fields = std::initializer_list<std::pair<std::string_view, std::string_view>>;

/// `level` is debug, info, warning or error.
result<> set_level(std::string_view level);

void debug(std::string_view message, fields details = {});
void info(std::string_view message, fields details = {});
void warning(std::string_view message, fields details = {});
void error(std::string_view message, fields details = {});

}  // namespace space::log
