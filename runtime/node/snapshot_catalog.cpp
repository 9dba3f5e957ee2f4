#include "runtime/node/snapshot_catalog.hpp"

#include <algorithm>

#include "runtime/node/session_rules.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

template <class Index>
const typename Index::mapped_type& entries_of(const Index& index, const std::string& key) {
  static const typename Index::mapped_type none;
  const auto found = index.find(key);
  return found == index.end() ? none : found->second;
}

template <class Index, class Entry>
void unlist(Index& index, const std::string& key, const Entry& entry) {
  index[key].erase(entry);
  if (index[key].empty()) index.erase(key);
}

}  // namespace

void snapshot_catalog::add(const pb::SnapshotRecord& record) {
  const pb::Snapshot& info = record.info();
  records_[info.id()] = record;
  by_tenant_[record.tenant()].insert(info.id());
  if (info.kind() == pb::Snapshot::USER && !record.removed())
    kept_by_tenant_[record.tenant()].insert(info.id());
  by_session_[info.session()].insert(info.id());
  by_parent_[info.parent()].insert(info.id());
  if (!record.token().empty()) by_token_[info.session() + record.token()].insert(info.id());
  by_template_[info.settings().template_digest()].insert(info.id());
  by_sandbox_[record.sandbox()].emplace(record.facts().generation(), info.id());
  ++by_kind_.at(info.kind());
}

void snapshot_catalog::hide(const std::string& id) {
  records_.at(id).set_removed(true);
  unlist(kept_by_tenant_, records_.at(id).tenant(), id);
}

std::vector<pb::SnapshotRecord> snapshot_catalog::erase(const std::string& id) {
  const pb::SnapshotRecord record = std::move(records_.extract(id).mapped());
  const pb::Snapshot& info = record.info();
  unlist(by_tenant_, record.tenant(), id);
  unlist(kept_by_tenant_, record.tenant(), id);
  unlist(by_session_, info.session(), id);
  unlist(by_parent_, info.parent(), id);
  unlist(by_token_, info.session() + record.token(), id);
  unlist(by_template_, info.settings().template_digest(), id);
  unlist(by_sandbox_, record.sandbox(), std::pair(record.facts().generation(), id));
  --by_kind_.at(info.kind());

  std::vector<pb::SnapshotRecord> children;
  for (const std::string& child : entries_of(by_parent_, id)) {
    records_.at(child).mutable_info()->set_parent(info.parent());
    by_parent_[info.parent()].insert(child);
    children.push_back(records_.at(child));
  }
  by_parent_.erase(id);
  return children;
}

const pb::SnapshotRecord* snapshot_catalog::get(const std::string& id) const {
  const auto found = records_.find(id);
  return found == records_.end() ? nullptr : &found->second;
}

result<const pb::SnapshotRecord*> snapshot_catalog::find(const std::string& tenant,
                                                         std::string_view typed) const {
  const pb::SnapshotRecord* record = get(canonical_name(typed));
  if (record != nullptr && !record->removed() && record->tenant() == tenant) return record;
  return fail(code::NOT_FOUND, "snapshot ", in_quotes(trim(typed)), " not found");
}

std::vector<const pb::SnapshotRecord*> snapshot_catalog::in_order(const ids& chosen) const {
  std::vector<const pb::SnapshotRecord*> ordered;
  ordered.reserve(chosen.size());
  for (const std::string& id : chosen) ordered.push_back(get(id));
  std::ranges::sort(ordered, {}, [](const pb::SnapshotRecord* record) {
    return std::pair(record->info().created_unix_ms(), record->facts().generation());
  });
  return ordered;
}

std::vector<const pb::SnapshotRecord*> snapshot_catalog::of_session(
    const std::string& session) const {
  return in_order(entries_of(by_session_, session));
}

const pb::SnapshotRecord* snapshot_catalog::head_of(const pb::SessionRecord& session) const {
  const auto& own = entries_of(by_sandbox_, session.sandbox());
  return get(own.empty() ? session.origin() : own.rbegin()->second);
}

std::vector<std::string> snapshot_catalog::ancestors_of(const pb::SnapshotRecord& record) const {
  constexpr size_t most = 200;
  std::vector<std::string> found;
  for (const auto* step = get(record.info().parent()); step != nullptr && found.size() < most;
       step = get(step->info().parent()))
    found.push_back(step->info().id());
  return found;
}

const pb::SnapshotRecord* snapshot_catalog::taken_with(const std::string& session,
                                                       const std::string& token) const {
  const std::string key = session + token;
  const ids& found = entries_of(by_token_, key);
  return found.empty() ? nullptr : get(*found.begin());
}

uint64_t snapshot_catalog::common_generation(const std::string& first,
                                             const std::string& second) const {
  // Files that came from another backend have none of its generations.
  const auto above = [this](const pb::SnapshotRecord* step) {
    const pb::SnapshotRecord* parent = get(step->info().parent());
    return parent != nullptr && backend_of(parent->sandbox()) == backend_of(step->sandbox())
               ? parent
               : nullptr;
  };
  std::set<const pb::SnapshotRecord*> above_first;
  for (const auto* step = get(first); step != nullptr; step = above(step)) above_first.insert(step);
  for (const auto* step = get(second); step != nullptr; step = above(step)) {
    if (above_first.contains(step)) return step->facts().generation();
  }
  return 0;
}

const pb::SnapshotRecord* snapshot_catalog::nearest_shown(const pb::SnapshotRecord* record) const {
  while (record != nullptr && record->removed()) record = get(record->info().parent());
  return record;
}

pb::Snapshot snapshot_catalog::show(const pb::SnapshotRecord& record) const {
  pb::Snapshot info = record.info();
  info.clear_settings();
  const pb::SnapshotRecord* parent = nearest_shown(get(info.parent()));
  info.set_parent(parent != nullptr ? parent->info().id() : "");
  return info;
}

pb::SnapshotList snapshot_catalog::shown(const std::string& tenant, const ids& chosen) const {
  pb::SnapshotList listed;
  for (const pb::SnapshotRecord* record : in_order(chosen)) {
    if (!record->removed() && record->tenant() == tenant) *listed.add_snapshots() = show(*record);
  }
  return listed;
}

pb::SnapshotList snapshot_catalog::list(const std::string& tenant) const {
  return shown(tenant, entries_of(by_tenant_, tenant));
}

pb::SnapshotList snapshot_catalog::history(const std::string& tenant, const std::string& session,
                                           const pb::SnapshotRecord* head) const {
  std::vector<const pb::SnapshotRecord*> tips = of_session(session);
  tips.push_back(head);
  ids chosen;
  for (const pb::SnapshotRecord* step : tips) {
    while (step != nullptr && chosen.insert(step->info().id()).second)
      step = get(step->info().parent());
  }
  pb::SnapshotList listed = shown(tenant, chosen);
  if (const pb::SnapshotRecord* visible = nearest_shown(head))
    listed.set_head(visible->info().id());
  return listed;
}

size_t snapshot_catalog::count_kept(const std::string& tenant) const {
  return entries_of(kept_by_tenant_, tenant).size();
}

uint64_t snapshot_catalog::saved_memory_bytes(const std::string& tenant) const {
  uint64_t sum = 0;
  for (const std::string& id : entries_of(by_tenant_, tenant))
    sum += records_.at(id).facts().process_bytes();
  return sum;
}

size_t snapshot_catalog::count(const std::string& tenant) const {
  return entries_of(by_tenant_, tenant).size();
}

}  // namespace space
