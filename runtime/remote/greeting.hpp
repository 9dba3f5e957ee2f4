// All that is said with a remote client before its key is accepted.
#pragma once

#include "runtime/egress/wire.hpp"

namespace space::remote {

/// Reads the first frame and returns its API key. The frame stays to be read again.
task<std::string> presented_key(egress::wire& client);

/// Says why, and waits for the client to hang up: a reset could overtake the words.
task<> turn_away(egress::wire& client, error cause);

}  // namespace space::remote
