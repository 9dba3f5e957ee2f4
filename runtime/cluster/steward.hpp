#pragma once

#include "runtime/cluster/garbage.hpp"
#include "runtime/cluster/parcels.hpp"

namespace space::cluster {

/// The leader's housekeeping. One call at a time, and it blocks.
class steward {
 public:
  steward(registry& rows, parcels& stored, const config& settings)
      : rows_(rows), parcels_(stored), settings_(settings) {}

  /// Removes garbage, and returns the sessions that have been without an owner for long enough.
  result<std::vector<pb::SessionRecord>> make_round();

 private:
  result<> erase_snapshots(const registry::everything& all, const std::set<std::string>& doomed);
  std::vector<pb::SessionRecord> find_orphans(const registry::everything& all, int64_t now_ms);

  registry& rows_;
  parcels& parcels_;
  const config& settings_;
  waiting_list snapshots_;
  waiting_list doomed_parcels_;
  waiting_list orphans_;
};

}  // namespace space::cluster
