// What a secret's name, value and hosts may be. Pure, and no error repeats a value.
#pragma once

#include <vector>

#include "messages/result.hpp"

namespace space::secrets {

constexpr size_t max_secrets = 256;  // Of one tenant.
constexpr size_t max_hosts = 64;
constexpr size_t max_name_bytes = 128;
constexpr size_t min_value_bytes = 4;
constexpr size_t max_value_bytes = 16 << 10;

// Each drops surrounding space.
result<std::string> parse_name(std::string_view typed);
result<std::string> parse_value(std::string_view typed);

/// Each once, in its one spelling.
result<std::vector<std::string>> parse_hosts(const std::vector<std::string>& typed);

}  // namespace space::secrets
