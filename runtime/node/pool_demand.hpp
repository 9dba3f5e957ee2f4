#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace space {

/// How many warm sandboxes of one kind to keep. It grows at once with a miss, and shrinks slowly.
class pool_demand {
 public:
  static constexpr auto period = std::chrono::seconds(10);

  /// A `pinned` kind keeps `least` even when nobody uses it.
  pool_demand(uint32_t least, uint32_t most, bool pinned)
      : least_(least), most_(most), pinned_(pinned), target_(least) {}

  uint32_t target() const { return target_; }

  void resize(uint32_t least, uint32_t most) {
    least_ = least;
    most_ = most;
    target_ = std::clamp(target_, least, most);
  }

  void note_claim(uint32_t were_ready) {
    idle_periods_ = 0;
    if (were_ready == 0) target_ = std::clamp(std::max(2 * target_, 1U), least_, most_);
    fewest_spare_ = std::min(fewest_spare_, were_ready == 0 ? 0 : were_ready - 1);
  }

  /// Gives up half of the slots that were never needed in this period.
  void end_period() {
    constexpr uint32_t periods_until_unused = 60;
    const uint32_t surplus = std::min(fewest_spare_, target_);
    fewest_spare_ = UINT32_MAX;
    target_ = std::max(target_ - (surplus + 1) / 2, least_);
    if (++idle_periods_ > periods_until_unused && !pinned_) target_ = 0;
  }

 private:
  uint32_t least_;
  uint32_t most_;
  bool pinned_;
  uint32_t target_;
  uint32_t fewest_spare_ = UINT32_MAX;
  uint32_t idle_periods_ = 0;
};

}  // namespace space
