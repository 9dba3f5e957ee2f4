// How a node finds space-machine in a microVM.
#pragma once

#include <cstddef>
#include <cstdint>

namespace space::machine_contract {

/// With Firecracker it listens on this vsock port. A new connection replaces the old.
constexpr uint32_t vsock_port = 1;

/// A serial port has no connections. To begin anew, the node writes a random mark of this size to
/// virtio-serial port 2. The machine answers with the mark on port 1, and the node then does the
/// same. Each drops all that came on port 1 before the other's mark.
constexpr size_t mark_bytes = 16;

/// RAM beyond the sandbox's memory limit, for the machine's own kernel and processes.
constexpr uint64_t reserved_memory_bytes = 256 << 20;

}  // namespace space::machine_contract
