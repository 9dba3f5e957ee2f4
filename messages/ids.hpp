#pragma once

#include <string>
#include <string_view>

namespace space {

/// No session's name starts so, which tells the two apart wherever either may be given.
constexpr std::string_view snapshot_prefix = "snap-";

/// What the launcher calls a snapshot. Empty stays empty.
inline std::string subvolume_of(const std::string& snapshot) {
  return snapshot.empty() ? "" : snapshot.substr(snapshot_prefix.size());
}

/// The id of a sandbox in a machine has one more, in front, which names its backend.
constexpr size_t sandbox_id_digits = 16;

inline bool is_in_machine(std::string_view sandbox) { return sandbox.size() > sandbox_id_digits; }

}  // namespace space
