#pragma once

#include "messages/result.hpp"

namespace space::guest {

/// For a container's first process: confines it as the launcher would have, and runs the guest.
/// Returns only if that fails.
result<> enter_container();

}  // namespace space::guest
