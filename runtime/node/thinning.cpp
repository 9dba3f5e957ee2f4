#include "runtime/node/thinning.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

namespace space {
namespace {

/// Both in intervals.
struct tier {
  int64_t up_to_age;
  int64_t bucket;  // Zero keeps all.
};

constexpr int64_t a_day = 2880;
constexpr std::array tiers{tier{10, 0}, tier{120, 10}, tier{a_day, 120}, tier{30 * a_day, a_day}};
constexpr int kept_of_a_kind = 20;
constexpr int kept_with_processes = 5;  // Each may hold all of its session's memory.

}  // namespace

std::vector<std::string> surplus_snapshots(std::span<const pb::SnapshotRecord* const> snapshots,
                                           int64_t now_unix_ms,
                                           std::chrono::milliseconds interval) {
  const int64_t step = interval.count() > 0 ? interval.count() : 30'000;
  std::map<pb::Snapshot::Kind, int> still_to_come;
  for (const pb::SnapshotRecord* record : snapshots) ++still_to_come[record->info().kind()];

  // Buckets are fixed in time and keep their oldest, so what stays is not pushed out by what comes.
  std::set<std::pair<int64_t, int64_t>> filled;
  const auto stays = [&](const pb::Snapshot& info) {
    const int with_newer = still_to_come[info.kind()]--;
    if (info.kind() != pb::Snapshot::ROLLING)
      return info.kind() == pb::Snapshot::USER ||
             with_newer <= (info.has_processes() ? kept_with_processes : kept_of_a_kind);
    const int64_t age = (now_unix_ms - info.created_unix_ms()) / step;
    const auto* fitting =
        std::ranges::find_if(tiers, [&](const tier& each) { return age < each.up_to_age; });
    if (fitting == tiers.end()) return false;
    return fitting->bucket == 0 ||
           filled.emplace(fitting->bucket, info.created_unix_ms() / (fitting->bucket * step))
               .second;
  };

  std::vector<std::string> surplus;
  for (const pb::SnapshotRecord* record : snapshots) {
    if (!stays(record->info()) && record != snapshots.back())
      surplus.push_back(record->info().id());
  }
  return surplus;
}

}  // namespace space
