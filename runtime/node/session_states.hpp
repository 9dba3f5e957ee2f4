// A session's transitions: one pure table for every backend.
#pragma once

#include <string_view>

#include "messages/result.hpp"

namespace space {

enum class session_event : uint8_t {
  command,  // wakes a suspended session
  visit,    // looks at commands that it already has
  pause,
  resume,
  suspend,
  roll_back,
  sandbox_lost,  // a reboot, or the guest's death
};

/// The state after `event`, or why it is refused.
result<pb::State> state_after(pb::State state, session_event event);

std::string_view name_of(pb::State state);

}  // namespace space
