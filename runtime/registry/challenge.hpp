// What a WWW-Authenticate header asks for. Pure.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace space::registry {

using challenge = std::map<std::string, std::string>;

/// Each scheme with its parameters. Schemes and names are in lower case. Any text is taken.
std::map<std::string, challenge> parse_challenges(std::string_view text);

}  // namespace space::registry
