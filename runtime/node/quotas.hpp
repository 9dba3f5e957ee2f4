#pragma once

#include "runtime/node/config.hpp"

namespace space {

class metrics;

/// What one tenant may have: its table in the config, over the defaults for its kind.
class quotas {
 public:
  quotas(const config& node, std::string tenant);

  /// Zero is no quota.
  uint32_t max_sessions() const { return most_.sessions; }

  // Whether there is room for one more.
  result<> check_sessions(size_t held) const;
  result<> check_snapshots(size_t held) const;
  result<> check_templates(size_t held) const;

  /// The processes in a tenant's snapshots may take as much as the files of all its sessions may.
  result<> check_saved_memory(uint64_t bytes_in_all) const;

  /// Refuses limits that were asked for by name and are too high.
  result<> check_limits(const pb::Limits& asked) const;

  /// Lowers those that were not: the node's defaults, or those of a branch's source.
  void fit(pb::Limits& limits) const;

  /// Counts of refusals, which outlast the actors that refuse. Call it once.
  static void show_in(metrics& shown);

 private:
  enum class kind { sessions, snapshots, templates, cpus, memory, disk, processes };

  result<> check_count(kind which, size_t held, uint32_t most) const;
  failure refuse(kind which, const std::string& why) const;

  std::string tenant_;
  tenant_settings most_;
  uint32_t most_processes_ = 0;
};

}  // namespace space
