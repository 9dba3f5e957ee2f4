// Shares a busy node's CPU among tenants. The kernel alone would share it among sandboxes, and so
// give most to whoever has most. A cgroup for each tenant cannot do this: a warm sandbox exists
// before its tenant is known, and a cgroup never changes its parent.
#pragma once

#include <chrono>
#include <map>
#include <span>

#include "runtime/backends/backend.hpp"

namespace space {

/// The weight for each of a tenant's sandboxes, in percent, so that together they weigh about as
/// much as one. `used` has the CPU time that each has just had. Those that hardly ran hardly count.
uint32_t fair_weight(std::span<const uint64_t> used);

/// Calls block.
class cpu_sharing {
 public:
  using sandboxes_by_tenant = std::map<std::string, std::vector<std::string>>;

  explicit cpu_sharing(backend& native) : native_(native) {}

  /// Whether sandboxes have used enough since the last call, `elapsed` ago, to be in each other's
  /// way.
  bool is_busy(std::chrono::microseconds elapsed);

  void rebalance(const sandboxes_by_tenant& running);

 private:
  backend& native_;
  uint64_t total_us_ = 0;
  std::map<std::string, uint64_t> seen_us_;
};

}  // namespace space
