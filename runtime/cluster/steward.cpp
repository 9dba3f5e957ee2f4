#include "runtime/cluster/steward.hpp"

#include "runtime/launcher/fence.hpp"
#include "runtime/node/snapshot_catalog.hpp"

namespace space::cluster {
namespace {

// Both in leases.
constexpr int64_t garbage_wait = 12;
constexpr int64_t orphan_wait = 60;  // A host that only reboots finds its sessions as it left them.

}  // namespace

result<> steward::erase_snapshots(const registry::everything& all,
                                  const std::set<std::string>& doomed) {
  if (doomed.empty()) return {};
  snapshot_catalog catalog;
  for (const pb::SnapshotRecord& record : all.snapshots) catalog.add(record);
  for (const std::string& id : doomed) SPACE_TRY(rows_.erase(id, catalog.erase(id)));
  return {};
}

std::vector<pb::SessionRecord> steward::find_orphans(const registry::everything& all,
                                                     int64_t now_ms) {
  std::set<uint64_t> leases;
  for (const pb::NodeRecord& node : all.nodes) leases.insert(node.epoch());
  std::set<std::string> of_lost_nodes;
  for (const pb::SessionRecord& record : all.sessions) {
    if (!leases.contains(record.epoch())) of_lost_nodes.insert(record.session().id());
  }
  const auto due =
      orphans_.overdue(of_lost_nodes, now_ms, orphan_wait * settings_.cluster.lease.count());
  std::vector<pb::SessionRecord> found;
  for (const pb::SessionRecord& record : all.sessions) {
    if (record.epoch() == 0 || due.contains(record.session().id())) found.push_back(record);
  }
  return found;
}

result<std::vector<pb::SessionRecord>> steward::make_round() {
  const auto all = rows_.read_all();
  if (!all) {
    snapshots_ = doomed_parcels_ = orphans_ = {};  // No node could say anything meanwhile.
    return failure(all.error());
  }
  const int64_t now_ms = launcher::boot_time_ms();
  const int64_t wait_ms = garbage_wait * settings_.cluster.lease.count();
  const garbage found = find_garbage(*all, unix_ms_now(), settings_.snapshot_interval);
  for (const std::string& id : found.to_hide) SPACE_TRY(rows_.hide(id));
  SPACE_TRY(erase_snapshots(*all, snapshots_.overdue(found.snapshots, now_ms, wait_ms)));
  const auto doomed = doomed_parcels_.overdue(found.parcels, now_ms, wait_ms);
  for (const pb::Parcel& parcel : all->parcels) {
    // The rest can wait for the next round, and the bucket counts its failures.
    if (launcher::boot_time_ms() - now_ms > wait_ms) break;
    if (doomed.contains(parcel.id()) && !parcels_.erase(parcel)) break;
  }
  return find_orphans(*all, now_ms);
}

}  // namespace space::cluster
