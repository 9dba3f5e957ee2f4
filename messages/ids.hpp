#pragma once

#include <string_view>

namespace space {

/// No session's name starts so, which tells the two apart wherever either may be given.
constexpr std::string_view snapshot_prefix = "snap-";

}  // namespace space
