#include "bench/sampling.hpp"

#include <algorithm>
#include <thread>

namespace space::bench {
namespace {

using namespace std::chrono_literals;

/// So that one contender's background work is not charged to the next.
constexpr auto pause_between_turns = 300ms;
constexpr int warm_up_samples = 2;

result<pool_claims> claims_of(const contender& who) {
  return who.claims ? who.claims() : pool_claims{};
}

result<> take_turn(const contender& who, const schedule& plan, measurement& record) {
  const pool_claims before = SPACE_TRY(claims_of(who));
  std::this_thread::sleep_for(pause_between_turns);
  const auto deadline = clock::now() + plan.longest_turn;
  for (int taken = 0; taken < plan.samples_per_turn && clock::now() < deadline; ++taken) {
    std::this_thread::sleep_for(plan.pause_before_sample);
    record.samples.push_back(SPACE_TRY(who.sample()));
  }
  const pool_claims after = SPACE_TRY(claims_of(who));
  record.claims.hits += after.hits - before.hits;
  record.claims.total += after.total - before.total;
  return {};
}

}  // namespace

seconds measurement::percentile(int percent) const {
  return samples.at((samples.size() * percent + 99) / 100 - 1);
}

result<std::vector<measurement>> take_turns(const std::vector<contender>& contenders,
                                            const schedule& plan) {
  std::vector<measurement> records;
  for (const contender& who : contenders) {
    records.push_back({who.name});
    for (int taken = 0; taken < std::min(warm_up_samples, plan.samples_per_turn); ++taken) {
      SPACE_TRY(who.sample());
    }
  }
  for (int round = 0; round < plan.rounds; ++round) {
    for (size_t turn = 0; turn < contenders.size(); ++turn) {
      const size_t index = round % 2 == 0 ? turn : contenders.size() - 1 - turn;
      SPACE_TRY(take_turn(contenders[index], plan, records[index]));
    }
  }
  for (measurement& record : records) std::ranges::sort(record.samples);
  return records;
}

result<seconds> time_of(const std::function<result<>()>& work) {
  const auto start = clock::now();
  SPACE_TRY(work());
  return clock::now() - start;
}

result<> wait_until(std::string_view what, const std::function<result<bool>()>& is_so) {
  const auto deadline = clock::now() + 5min;
  while (!SPACE_TRY(is_so())) {
    if (clock::now() > deadline) return fail(code::LIMIT, "gave up waiting until ", what);
    std::this_thread::sleep_for(20ms);
  }
  return {};
}

}  // namespace space::bench
