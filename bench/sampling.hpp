// Timing several contenders in turns, so that the machine's drift hits them alike.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "messages/result.hpp"

namespace space::bench {

using clock = std::chrono::steady_clock;
using seconds = std::chrono::duration<double>;

struct pool_claims {
  uint64_t hits = 0;
  uint64_t total = 0;

  void add(bool hit) {
    hits += hit ? 1 : 0;
    ++total;
  }
};

struct contender {
  std::string name;
  /// Does the work once, and says how long the part that counts took.
  std::function<result<seconds>()> sample;
  /// The counts so far, if it uses the warm pool.
  std::function<result<pool_claims>()> claims;
};

/// A turn ends at its number of samples or its length, so slow contenders give fewer samples.
struct schedule {
  int rounds = 0;
  int samples_per_turn = 0;
  seconds longest_turn{};
  seconds pause_before_sample{};
};

struct measurement {
  std::string name;
  std::vector<seconds> samples;  // Sorted.
  pool_claims claims;

  /// By nearest rank.
  seconds percentile(int percent) const;
};

/// One measurement for each contender, in their order.
result<std::vector<measurement>> take_turns(const std::vector<contender>& contenders,
                                            const schedule& plan);

result<seconds> time_of(const std::function<result<>()>& work);

/// Polls, and gives up after five minutes.
result<> wait_until(std::string_view what, const std::function<result<bool>()>& is_so);

}  // namespace space::bench
