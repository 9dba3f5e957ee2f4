// What a cluster no longer needs. Pure.
#pragma once

#include <chrono>
#include <map>
#include <set>

#include "runtime/cluster/registry.hpp"

namespace space::cluster {

/// Each step is taken only once the last has been, so a snapshot is hidden, then loses its row, and
/// then its parcels.
struct garbage {
  std::set<std::string> to_hide;    // Automatic snapshots that have been thinned out or outlived.
  std::set<std::string> snapshots;  // Hidden, and needed by no session.
  std::set<std::string> parcels;
};

garbage find_garbage(const registry::everything& all, int64_t now_unix_ms,
                     std::chrono::milliseconds snapshot_interval);

/// Lets through only what has been on every list for a while, so that a node which began to use
/// something just before it was listed has the time to say so.
class waiting_list {
 public:
  std::set<std::string> overdue(const std::set<std::string>& listed, int64_t now_ms,
                                int64_t wait_ms);

 private:
  std::map<std::string, int64_t> since_ms_;
};

}  // namespace space::cluster
