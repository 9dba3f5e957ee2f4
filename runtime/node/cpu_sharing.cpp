#include "runtime/node/cpu_sharing.hpp"

#include <cmath>
#include <utility>

namespace space {
namespace {

constexpr uint32_t full_weight = 100;

}  // namespace

uint32_t fair_weight(std::span<const uint64_t> used) {
  double sum = 0;
  double squares = 0;
  for (const uint64_t each : used) {
    sum += static_cast<double>(each);
    squares += std::pow(each, 2);
  }
  if (sum == 0) return full_weight;
  const double competing = sum * sum / squares;  // N for N that used the same.
  return std::max(std::lround(full_weight / competing), 1L);
}

bool cpu_sharing::is_busy(std::chrono::microseconds elapsed) {
  const uint64_t before_us = std::exchange(total_us_, native_.cpu_time_us(""));
  return std::chrono::microseconds(total_us_ - before_us) > elapsed / 10;
}

// A sandbox may end at any moment, so a weight that cannot be set is no fault.
void cpu_sharing::rebalance(const sandboxes_by_tenant& running) {
  std::map<std::string, uint64_t> before_us = std::exchange(seen_us_, {});
  for (const auto& [tenant, sandboxes] : running) {
    std::vector<uint64_t> used;
    for (const std::string& id : sandboxes) {
      const uint64_t now_us = seen_us_[id] = native_.cpu_time_us(id);
      used.push_back(now_us >= before_us[id] ? now_us - before_us[id]
                                             : now_us);  // A wake resets it.
    }
    const bool is_alone = running.size() == 1;
    const uint32_t weight = is_alone ? full_weight : fair_weight(used);
    for (size_t index = 0; index < used.size(); ++index) {
      if (is_alone || used[index] > 0)
        std::ignore = native_.set_cpu_weight(sandboxes[index], weight);
    }
  }
}

}  // namespace space
