#include "runtime/cluster/garbage.hpp"

#include <algorithm>

#include "runtime/cluster/parcels.hpp"
#include "runtime/node/thinning.hpp"

namespace space::cluster {
namespace {

using names = std::set<std::string>;

void find_in_snapshots(const registry::everything& all, int64_t now_unix_ms,
                       std::chrono::milliseconds interval, garbage& found) {
  names needed(all.uploaded.begin(), all.uploaded.end());
  names living;
  for (const pb::SessionRecord& record : all.sessions) {
    living.insert(record.session().id());
    needed.insert({record.origin(), record.saved_processes(), record.session().start_snapshot()});
  }
  std::map<std::string, std::vector<const pb::SnapshotRecord*>> by_session;
  for (const pb::SnapshotRecord& record : all.snapshots) {
    const pb::Snapshot& info = record.info();
    if (record.removed()) {
      found.snapshots.insert(info.id());
    } else if (living.contains(info.session())) {
      by_session[info.session()].push_back(&record);
    } else if (info.kind() != pb::Snapshot::USER) {
      found.to_hide.insert(info.id());
    }
  }
  for (auto& [session, own] : by_session) {
    std::ranges::sort(own, {}, [](const auto* record) { return record->info().created_unix_ms(); });
    for (std::string& id : surplus_snapshots(own, now_unix_ms, interval))
      found.to_hide.insert(std::move(id));
  }
  for (names* each : {&found.to_hide, &found.snapshots})
    std::erase_if(*each, [&](const std::string& id) { return needed.contains(id); });
}

void find_in_parcels(const registry::everything& all, garbage& found) {
  names subjects;
  for (const pb::TemplateRecord& record : all.templates) subjects.insert(record.info().digest());
  for (const pb::SessionRecord& record : all.sessions)
    subjects.insert(record.session().template_digest());
  for (const pb::SnapshotRecord& record : all.snapshots) {
    const pb::Snapshot& info = record.info();
    subjects.insert({info.id(), processes_of(info.id()), info.settings().template_digest()});
  }
  std::set<std::pair<uint64_t, int64_t>> uploaders;
  for (const pb::NodeRecord& node : all.nodes) {
    if (node.epoch() != 0) uploaders.emplace(node.epoch(), node.started_unix_ms());
  }
  std::map<std::string, std::string> base_of;
  for (const pb::Parcel& parcel : all.parcels) {
    base_of[parcel.id()] = parcel.base();
    found.parcels.insert(parcel.id());
  }
  for (const pb::Parcel& parcel : all.parcels) {
    const bool is_needed =
        parcel.parts() > 0
            ? subjects.contains(parcel.subject())
            : uploaders.contains({parcel.epoch(), parcel.uploader_started_unix_ms()});
    for (std::string id = parcel.id(); is_needed && found.parcels.erase(id) > 0;) id = base_of[id];
  }
}

}  // namespace

garbage find_garbage(const registry::everything& all, int64_t now_unix_ms,
                     std::chrono::milliseconds snapshot_interval) {
  garbage found;
  find_in_snapshots(all, now_unix_ms, snapshot_interval, found);
  find_in_parcels(all, found);
  return found;
}

std::set<std::string> waiting_list::overdue(const std::set<std::string>& listed, int64_t now_ms,
                                            int64_t wait_ms) {
  std::erase_if(since_ms_, [&](const auto& entry) { return !listed.contains(entry.first); });
  std::set<std::string> due;
  for (const std::string& name : listed) {
    if (now_ms - since_ms_.try_emplace(name, now_ms).first->second >= wait_ms) due.insert(name);
  }
  return due;
}

}  // namespace space::cluster
