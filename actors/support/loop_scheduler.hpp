#pragma once

#include <caf/fwd.hpp>

#include "runtime/node/event_loop.hpp"

namespace space {

/// Has the system run its actors and its timeouts on `loop`, in one thread that it starts.
///
/// A request passes several actors. With CAF's own scheduler each hop wakes another thread, which
/// triples the latency, and its idle workers poll.
void schedule_on(caf::actor_system_config& config, event_loop& loop);

}  // namespace space
