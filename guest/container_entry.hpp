#pragma once

#include "messages/result.hpp"

namespace space::guest {

/// For a container's first process: confines it as the launcher would have, and runs the guest.
/// Returns only if that fails.
result<> enter_container();

/// In place of that, sends the node the container's root without its mounts, for space-files to
/// read.
result<> show_root();

}  // namespace space::guest
