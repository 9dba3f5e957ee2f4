// What a sandbox holds instead of a secret. Pure.
#pragma once

#include "runtime/secrets/sealer.hpp"

namespace space::secrets {

/// The start that all keys of its kind share. Empty if `value` is of no known kind.
std::string_view public_prefix(std::string_view value);

result<std::string> parse_prefix(std::string_view typed);

/// `prefix`, then letters and digits. Of `value`, only its length and kind count.
std::string make_placeholder(const sealer& key, std::string_view tenant, std::string_view name,
                             std::string_view prefix, std::string_view value);

}  // namespace space::secrets
