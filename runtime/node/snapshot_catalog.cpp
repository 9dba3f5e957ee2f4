#include "runtime/node/snapshot_catalog.hpp"

#include <algorithm>

#include "runtime/node/session_rules.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

template <class Index>
const typename Index::mapped_type& entries_of(const Index& index, const std::string& key) {
  static const typename Index::mapped_type none{};
  const auto found = index.find(key);
  return found == index.end() ? none : found->second;
}

template <class Index, class Entry>
void unlist(Index& index, const std::string& key, const Entry& entry) {
  index[key].erase(entry);
  if (index[key].empty()) index.erase(key);
}

template <class Timeline>
std::vector<const pb::SnapshotRecord*> records_along(const Timeline& entries) {
  std::vector<const pb::SnapshotRecord*> records;
  records.reserve(entries.size());
  for (const auto* each : entries) records.push_back(&each->record);
  return records;
}

}  // namespace

bool snapshot_catalog::is_older::operator()(const entry* one, const entry* other) const {
  const auto place = [](const entry* each) {
    return std::tuple(each->brief.created_unix_ms(), each->record.facts().generation(),
                      std::string_view(each->brief.id()));
  };
  return place(one) < place(other);
}

void snapshot_catalog::tally(const pb::SnapshotRecord& record, int change) {
  const pb::Snapshot& info = record.info();
  totals& sums = totals_[record.tenant()];
  sums.snapshots += change;
  if (info.kind() == pb::Snapshot::USER && !record.removed()) sums.kept += change;
  sums.process_bytes += change * record.facts().process_bytes();
  sums.settings_bytes += change * info.settings().ByteSizeLong();
  by_kind_.at(info.kind()) += change;
}

void snapshot_catalog::add(const pb::SnapshotRecord& record) {
  const pb::Snapshot& info = record.info();
  const auto [place, is_new] = entries_.try_emplace(info.id(), entry{record, info});
  if (!is_new) return;
  entry* const added = &place->second;
  added->brief.clear_settings();
  by_tenant_[record.tenant()].insert(added);
  by_session_[info.session()].insert(added);
  if (info.kind() != pb::Snapshot::USER) automatic_by_session_[info.session()].insert(added);
  by_parent_[info.parent()].insert(info.id());
  if (!record.token().empty()) by_token_[info.session() + record.token()].insert(info.id());
  by_template_[info.settings().template_digest()].insert(info.id());
  by_sandbox_[record.sandbox()].emplace(record.facts().generation(), info.id());
  tally(record, +1);
}

void snapshot_catalog::hide(const std::string& id) {
  pb::SnapshotRecord& record = entries_.at(id).record;
  tally(record, -1);
  record.set_removed(true);
  tally(record, +1);
}

std::vector<pb::SnapshotRecord> snapshot_catalog::erase(const std::string& id) {
  const auto place = entries_.find(id);
  const entry* const doomed = &place->second;
  const pb::SnapshotRecord& record = doomed->record;
  const pb::Snapshot& info = record.info();
  unlist(by_tenant_, record.tenant(), doomed);
  unlist(by_session_, info.session(), doomed);
  unlist(automatic_by_session_, info.session(), doomed);
  unlist(by_parent_, info.parent(), id);
  unlist(by_token_, info.session() + record.token(), id);
  unlist(by_template_, info.settings().template_digest(), id);
  unlist(by_sandbox_, record.sandbox(), std::pair(record.facts().generation(), id));
  tally(record, -1);

  std::vector<pb::SnapshotRecord> children;
  for (const std::string& child : entries_of(by_parent_, id)) {
    pb::SnapshotRecord& orphan = entries_.at(child).record;
    orphan.mutable_info()->set_parent(info.parent());
    by_parent_[info.parent()].insert(child);
    children.push_back(orphan);
  }
  by_parent_.erase(id);
  entries_.erase(place);
  return children;
}

const snapshot_catalog::entry* snapshot_catalog::entry_of(const std::string& id) const {
  const auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : &found->second;
}

const pb::SnapshotRecord* snapshot_catalog::get(const std::string& id) const {
  const entry* found = entry_of(id);
  return found == nullptr ? nullptr : &found->record;
}

result<const pb::SnapshotRecord*> snapshot_catalog::find(const std::string& tenant,
                                                         std::string_view typed) const {
  const pb::SnapshotRecord* record = get(canonical_name(typed));
  if (record != nullptr && !record->removed() && record->tenant() == tenant) return record;
  return fail(code::NOT_FOUND, "snapshot ", in_quotes(trim(typed)), " not found");
}

std::vector<const pb::SnapshotRecord*> snapshot_catalog::of_session(
    const std::string& session) const {
  return records_along(entries_of(by_session_, session));
}

std::vector<const pb::SnapshotRecord*> snapshot_catalog::automatic_of(
    const std::string& session) const {
  return records_along(entries_of(automatic_by_session_, session));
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
  const pb::SnapshotRecord* step = get(first);
  const pb::SnapshotRecord* other = get(second);
  if (step == nullptr || other == nullptr) return 0;
  // In turns, so that neither goes far above where they meet.
  for (std::set<const pb::SnapshotRecord*> passed; step != nullptr;) {
    if (!passed.insert(step).second) return step->facts().generation();
    step = above(step);
    if (other != nullptr) std::swap(step, other);
  }
  return 0;
}

const pb::SnapshotRecord* snapshot_catalog::nearest_shown(const pb::SnapshotRecord* record) const {
  while (record != nullptr && record->removed()) record = get(record->info().parent());
  return record;
}

std::string snapshot_catalog::shown_parent(const pb::SnapshotRecord& record) const {
  const pb::SnapshotRecord* parent = nearest_shown(get(record.info().parent()));
  return parent != nullptr ? parent->info().id() : "";
}

void snapshot_catalog::show_in(pb::SnapshotList& listed, const std::string& tenant,
                               const entry& each) const {
  if (each.record.removed() || each.record.tenant() != tenant) return;
  (*listed.add_snapshots() = each.brief).set_parent(shown_parent(each.record));
}

pb::SnapshotList snapshot_catalog::list(const std::string& tenant) const {
  pb::SnapshotList listed;
  for (const entry* each : entries_of(by_tenant_, tenant)) show_in(listed, tenant, *each);
  return listed;
}

pb::SnapshotList snapshot_catalog::history(const std::string& tenant, const std::string& session,
                                           const pb::SnapshotRecord* head) const {
  const timeline& own = entries_of(by_session_, session);
  timeline inherited;
  const auto inherit = [&](const std::string& id) {
    const entry* step = entry_of(id);
    while (step != nullptr && step->brief.session() != session && inherited.insert(step).second)
      step = entry_of(step->record.info().parent());
  };
  for (const entry* each : own) inherit(each->record.info().parent());
  if (head != nullptr) inherit(head->info().id());

  std::vector<const entry*> all;
  std::ranges::merge(own, inherited, std::back_inserter(all), is_older());
  pb::SnapshotList listed;
  for (const entry* each : all) show_in(listed, tenant, *each);
  if (const pb::SnapshotRecord* visible = nearest_shown(head))
    listed.set_head(visible->info().id());
  return listed;
}

snapshot_catalog::totals snapshot_catalog::totals_of(const std::string& tenant) const {
  return entries_of(totals_, tenant);
}

}  // namespace space
