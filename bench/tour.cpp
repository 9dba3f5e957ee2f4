#include "bench/tour.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <thread>

#include "bench/report.hpp"
#include "runtime/os/units.hpp"

namespace space::bench {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t toured_bytes = 16 * mebibyte;

constexpr auto timed_steps = std::to_array<std::pair<const char*, step tour::*>>({
    {"`cp` in, 16 MiB,", &tour::copy_in},
    {"`cp` out, 16 MiB,", &tour::copy_out},
    {"snapshot after writing 16 MiB", &tour::snapshot},
    {"pause + resume", &tour::pause_and_resume},
    {"branch + first command", &tour::branch},
    {"rollback + first command", &tour::roll_back},
    {"`rm`, until it returns,", &tour::remove},
});

using tour_records = std::array<measurement, timed_steps.size()>;

result<> take_tour(const testbed& bed, const tour& taken, tour_records& records) {
  SPACE_TRY(taken.begin());
  for (size_t index = 0; index < timed_steps.size(); ++index) {
    std::this_thread::sleep_for(150ms);  // For the background work of the step before.
    records[index].name = taken.name;
    records[index].samples.push_back(SPACE_TRY(time_of(taken.*timed_steps[index].second)));
    std::ranges::sort(records[index].samples);
  }
  SPACE_TRY(run({"/usr/bin/cmp", bed.path(tour::original), bed.path(tour::copy)}));
  std::filesystem::remove(bed.path(tour::copy));
  return taken.end();
}

struct toured_session {
  std::string id;
  std::string snapshot;
  std::string branch;
};

}  // namespace

tour tour_of_sessions(const testbed& bed, const test_node& node, client& api,
                      const std::string& backend, const step& settle) {
  const auto now = std::make_shared<toured_session>();
  const program copy = bed.space_at(node.address()) + program{"cp"};
  tour made{.name = backend};
  made.begin = [&bed, &node, &api, now, backend]() -> result<> {
    pb::CreateSession request;
    request.set_backend(backend);
    now->id = SPACE_TRY(api.create(request)).id();
    SPACE_TRY(run_true(api, now->id));
    return wait_until("the pool has refilled", [&] { return has_warm_sandbox(bed, node); });
  };
  made.copy_in = [&bed, now, copy] {
    return run(copy + program{bed.path(tour::original), now->id + ":/copy"});
  };
  made.copy_out = [&bed, now, copy] {
    return run(copy + program{now->id + ":/copy", bed.path(tour::copy)});
  };
  made.snapshot = [&api, now]() -> result<> {
    now->snapshot = SPACE_TRY(take_snapshot(api, now->id));
    return {};
  };
  made.pause_and_resume = [&api, now]() -> result<> {
    SPACE_TRY(change_state(api, now->id, pb::PAUSED));
    return change_state(api, now->id, pb::RUNNING);
  };
  made.branch = [&api, now]() -> result<> {
    pool_claims unused;
    now->branch = SPACE_TRY(branch_and_run(api, now->snapshot, 1, unused)).front();
    return {};
  };
  made.roll_back = [&api, now]() -> result<> {
    pb::Rollback request;
    request.set_session(now->id);
    request.set_snapshot(now->snapshot);
    SPACE_TRY(api.rollback(request));
    return run_true(api, now->id);
  };
  made.remove = [&api, now] { return api.remove(now->branch); };
  made.end = [&api, now, settle]() -> result<> {
    SPACE_TRY(api.remove(now->id));
    SPACE_TRY(api.remove_snapshot(now->snapshot));
    return settle();
  };
  return made;
}

result<> compare_tours(const testbed& bed, const std::string& place, const tour& ours,
                       const tour& theirs) {
  const int max_rounds = bed.is_short() ? 1 : 5;
  const auto last_start = clock::now() + 15s;
  SPACE_TRY(run(write_random(bed.path(tour::original), toured_bytes)));
  tour_records of_ours;
  tour_records of_theirs;
  for (int round = 0; round < max_rounds && clock::now() < last_start; ++round) {
    SPACE_TRY(take_tour(bed, ours, of_ours));
    SPACE_TRY(take_tour(bed, theirs, of_theirs));
  }
  for (size_t index = 0; index < timed_steps.size(); ++index) {
    print_comparison(concat(timed_steps[index].first, ' ', place), of_ours[index], of_theirs[index],
                     {});
  }
  std::filesystem::remove(bed.path(tour::original));
  return {};
}

}  // namespace space::bench
