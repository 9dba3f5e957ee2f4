#pragma once

#include <sys/types.h>

#include <cstdint>

namespace space::launcher {

// The host's user and group ids from `native.first_id` on, in ranges of 65,536. Every running
// sandbox has its own, so that the kernel's per-user limits keep neighbours apart too.

constexpr uint32_t ids_per_range = 65536;
constexpr uint32_t range_count = 4094;

constexpr uint32_t daemon_range = 0;
constexpr uint32_t file_work_range = 1;  // For the children that unpack and read files.
constexpr uint32_t first_sandbox_range = 2;

constexpr uid_t first_id_of(uid_t first_id, uint32_t range) {
  return first_id + range * ids_per_range;
}

}  // namespace space::launcher
