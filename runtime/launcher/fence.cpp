#include "runtime/launcher/fence.hpp"

#include <poll.h>

#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"

namespace space::launcher {

// Freezing the cgroup above them all leaves each one's own pause as it is.
result<> keep_fence(const cgroup_tree& cgroups, int renewals) {
  constexpr int64_t longest_wait_ms = 250;
  const std::string all;
  for (int64_t ends_ms = 0;;) {
    const int64_t left_ms = ends_ms - boot_time_ms();
    pollfd news{renewals, POLLIN, 0};
    if (::poll(&news, 1, 0) == 0 && cgroups.is_told_to_freeze(all) != (left_ms <= 0))
      std::ignore = cgroups.freeze(all, left_ms <= 0);
    const int64_t wait_ms = left_ms > 0 ? std::min(left_ms, longest_wait_ms) : longest_wait_ms;
    if (::poll(&news, 1, static_cast<int>(wait_ms)) <= 0) continue;
    const auto renewal = os::receive_packet(renewals);
    if (!renewal) return cgroups.freeze(all, true);
    ends_ms = to_number<int64_t>(renewal->data).value_or(0);
  }
}

}  // namespace space::launcher
