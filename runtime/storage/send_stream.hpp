// btrfs's send streams, version 1, as dev/dev-send-stream in btrfs-progs's documentation describes
// them. These need root, and block.
#pragma once

#include "runtime/os/fd.hpp"

namespace space::storage {

/// Writes a read-only subvolume, or only how it differs from `base` if that is not -1. The stream
/// never refers to the data of `base`, so a chain of them can be applied to one subvolume.
result<> send_subvolume(int subvolume, int base, int output);

/// Applies that many streams in turn to an empty subvolume. Only for a process with one thread.
result<> receive_subvolume(int subvolume, uint32_t streams, int input);

}  // namespace space::storage
