// CRIU restores a TCP socket that was reset as one that ended in order. A program would then take
// half a download for the whole.
#pragma once

#include <span>

#include "messages/criu.pb.h"
#include "runtime/os/fd.hpp"

namespace space::launcher {

/// Notes the sockets whose error has not been read yet. The processes must stand still.
void note_reset_sockets(std::span<const pid_t> processes, pb::criu::Manifest& manifest);

/// Resets their restored copies. Call it within the sandbox's network.
result<> reset_sockets_again(std::span<const pid_t> processes, const pb::criu::Manifest& manifest);

}  // namespace space::launcher
