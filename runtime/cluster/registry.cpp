#include "runtime/cluster/registry.hpp"

#include <algorithm>

#include "runtime/node/session_rules.hpp"
#include "runtime/os/text.hpp"

namespace space::cluster {
namespace {

result<uint64_t> count_in(result<database::rows> rows) {
  return to_number(SPACE_TRY(std::move(rows)).at(0)).value_or(0);
}

failure no_session(std::string_view typed) {
  return fail(code::NOT_FOUND, "session ", in_quotes(trim(typed)), " not found");
}

}  // namespace

// ---- Leases ----

result<std::vector<pb::NodeRecord>> registry::nodes() {
  const auto columns =
      SPACE_TRY(sql_.run("SELECT record, epoch, beat, draining FROM nodes ORDER BY name"));
  std::vector<pb::NodeRecord> all;
  for (size_t at = 0; at < columns.size(); at += 4) {
    pb::NodeRecord& node = all.emplace_back(SPACE_TRY(parse<pb::NodeRecord>(columns[at])));
    node.set_epoch(from_sortable(columns[at + 1]));
    node.set_beat(from_sortable(columns[at + 2]));
    node.set_is_draining(!columns[at + 3].empty());
  }
  return all;
}

result<uint64_t> registry::next_epoch() {
  constexpr std::string_view kind = "last epoch";
  const uint64_t next = from_sortable(SPACE_TRY(first_of(shared_.records(kind))).value_or("")) + 1;
  SPACE_TRY(sql_.run(
      "INSERT INTO records VALUES (?1, ?1, ?2) ON CONFLICT (kind, key) DO UPDATE SET record = ?2",
      {kind, sortable(next)}));
  return next;
}

result<uint64_t> registry::join(pb::NodeRecord own) {
  SPACE_TRY(sql_.change([&]() -> result<> {
    SPACE_TRY(sql_.lock("nodes"));
    const auto all = SPACE_TRY(nodes());
    const auto found = std::ranges::find(all, own.name(), &pb::NodeRecord::name);
    const pb::NodeRecord& before = found == all.end() ? pb::NodeRecord::default_instance() : *found;
    const bool is_ours = before.folder() == own.folder();
    if (before.epoch() != 0 && !is_ours)
      return fail(code::EXISTS, "another node of the cluster is named ", in_quotes(own.name()));
    own.set_last_epoch(before.epoch());
    if (before.epoch() != 0) return {};
    own.set_last_epoch(SPACE_TRY(next_epoch()));
    const std::string epoch = epoch_key(own.last_epoch());
    SPACE_TRY(
        sql_.run("INSERT INTO nodes VALUES (?1, ?2, ?3, ?3, ?4) "
                 "ON CONFLICT (name) DO UPDATE SET epoch = ?2, record = ?4",
                 {own.name(), epoch, "", own.SerializeAsString()}));
    if (!is_ours) return {};
    return status_of(sql_.run("UPDATE sessions SET epoch = ? WHERE epoch = ? AND length(epoch) > 0",
                              {epoch, epoch_key(before.last_epoch())}));
  }));
  return own.last_epoch();
}

result<bool> registry::renew(const pb::NodeRecord& own) {
  return !SPACE_TRY(sql_.run("UPDATE nodes SET beat = ?, record = ? WHERE name = ? AND epoch = ? "
                             "RETURNING name",
                             {sortable(own.beat()), own.SerializeAsString(), own.name(),
                              epoch_key(own.last_epoch())}))
              .empty();
}

result<bool> registry::revoke(const pb::NodeRecord& seen) {
  return !SPACE_TRY(sql_.run("UPDATE nodes SET epoch = ? WHERE name = ? AND epoch = ? AND beat = ? "
                             "RETURNING name",
                             {"", seen.name(), epoch_key(seen.epoch()), epoch_key(seen.beat())}))
              .empty();
}

result<> registry::set_draining(const std::string& node, bool is_draining) {
  const auto changed =
      SPACE_TRY(sql_.run("UPDATE nodes SET draining = ? WHERE name = ? RETURNING name",
                         {is_draining ? "y" : "", node}));
  if (changed.empty()) return fail(code::NOT_FOUND, "node ", in_quotes(node), " not found");
  return {};
}

result<> registry::forget(const std::string& node) {
  const auto removed = SPACE_TRY(
      sql_.run("DELETE FROM nodes WHERE name = ? AND length(epoch) = 0 RETURNING name", {node}));
  if (removed.empty()) return fail(code::NOT_FOUND, "no lost node is named ", in_quotes(node));
  return {};
}

// ---- Sessions ----

result<pb::SessionRecord> registry::find_session(const std::string& tenant,
                                                 std::string_view typed) {
  const auto found = SPACE_TRY(first_of(sessions_in(sql_.run(
      "SELECT record, epoch FROM sessions WHERE id = ?2 AND tenant = ?1 UNION ALL "
      "SELECT record, epoch FROM sessions WHERE tenant = ?1 AND name = ?2 AND length(name) > 0",
      {tenant, canonical_name(typed)}))));
  if (!found) return no_session(typed);
  return *found;
}

result<std::vector<pb::SessionRecord>> registry::sessions_of(const std::string& tenant) {
  return sessions_in(sql_.run("SELECT record, epoch FROM sessions WHERE tenant = ?", {tenant}));
}

result<std::vector<pb::SessionRecord>> registry::sessions_under(uint64_t epoch) {
  return sessions_in(
      sql_.run("SELECT record, epoch FROM sessions WHERE epoch = ? AND length(epoch) > 0",
               {epoch_key(epoch)}));
}

result<uint64_t> registry::count_sessions(const std::string& tenant) {
  return count_in(sql_.run("SELECT count(*) FROM sessions WHERE tenant = ?", {tenant}));
}

result<pb::TenantList> registry::count_by_tenant() {
  const auto columns = SPACE_TRY(sql_.run("SELECT tenant, count(*) FROM sessions GROUP BY tenant"));
  pb::TenantList all;
  for (size_t at = 0; at < columns.size(); at += 2) {
    pb::TenantList::Tenant& tenant = *all.add_tenants();
    tenant.set_name(columns[at]);
    tenant.set_sessions(to_number<uint32_t>(columns[at + 1]).value_or(0));
  }
  return all;
}

result<std::string> registry::last_uploaded(const std::string& session) {
  return SPACE_TRY(first_of(sql_.run("SELECT uploaded FROM sessions WHERE id = ?", {session})))
      .value_or("");
}

result<pb::SessionRecord> registry::claim(const std::string& tenant, const std::string& id,
                                          uint64_t epoch, const arrival& arrive) {
  pb::SessionRecord record;
  const auto changes = [&]() -> result<> {
    // The row stays locked from here on, so that no upload of its last owner comes between. That
    // takes a statement of its own: after a wait, PostgreSQL would not look at `nodes` again.
    SPACE_TRY(sql_.run("UPDATE sessions SET epoch = epoch WHERE id = ?", {id}));
    const auto taken = SPACE_TRY(sql_.run(
        R"(UPDATE sessions SET epoch = ?3 WHERE id = ?1 AND tenant = ?2
             AND NOT EXISTS (SELECT 1 FROM nodes WHERE epoch = sessions.epoch AND length(epoch) > 0)
             AND EXISTS (SELECT 1 FROM nodes WHERE epoch = ?3) RETURNING uploaded)",
        {id, tenant, epoch_key(epoch)}));
    record = SPACE_TRY(find_session(tenant, id));
    if (taken.empty()) return record.epoch() == epoch ? result<>() : not_the_owner();
    arrive(record, SPACE_TRY(snapshot(taken[0])).value_or(pb::SnapshotRecord()));
    return status_of(sql_.run("UPDATE sessions SET sandbox = ?, record = ? WHERE id = ?",
                              {record.sandbox(), record.SerializeAsString(), id}));
  };
  SPACE_TRY(shared_.persist([&] { return sql_.change(changes); }));
  return record;
}

result<> registry::release(const std::string& id, uint64_t epoch) {
  return status_of(shared_.persist([&] {
    return sql_.run("UPDATE sessions SET epoch = ? WHERE id = ? AND epoch = ?",
                    {"", id, epoch_key(epoch)});
  }));
}

// ---- Snapshots ----

result<pb::SnapshotRecord> registry::publish(pb::SnapshotRecord record, uint64_t epoch) {
  pb::Snapshot& info = *record.mutable_info();
  const auto changes = [&]() -> result<> {
    const auto row = SPACE_TRY(sql_.run(
        R"(UPDATE sessions SET epoch = ?2 WHERE id = ?1 AND epoch = ?2
             AND EXISTS (SELECT 1 FROM nodes WHERE epoch = ?2) RETURNING uploaded, sandbox)",
        {info.session(), epoch_key(epoch)}));
    if (row.empty()) return not_the_owner();
    if (const auto known = SPACE_TRY(snapshot(info.id()))) {
      info.set_parent(known->info().parent());
      return {};
    }
    const pb::SnapshotRecord last = SPACE_TRY(snapshot(row[0])).value_or(pb::SnapshotRecord());
    const bool is_overtaken =
        row[1] != record.sandbox() || (last.sandbox() == record.sandbox() &&
                                       last.info().created_unix_ms() > info.created_unix_ms());
    info.set_parent(is_overtaken ? last.info().parent() : last.info().id());
    SPACE_TRY(write_snapshot_row(sql_, record));
    if (is_overtaken) return {};
    return status_of(
        sql_.run("UPDATE sessions SET uploaded = ? WHERE id = ?", {info.id(), info.session()}));
  };
  SPACE_TRY(shared_.persist([&] { return sql_.change(changes); }));
  return record;
}

result<std::optional<pb::SnapshotRecord>> registry::snapshot(const std::string& id) {
  return first_of(
      records_in<pb::SnapshotRecord>(sql_.run("SELECT record FROM snapshots WHERE id = ?", {id})));
}

result<pb::SnapshotRecord> registry::find_snapshot(const std::string& tenant,
                                                   std::string_view typed) {
  const auto found = SPACE_TRY(snapshot(canonical_name(typed)));
  if (found && !found->removed() && found->tenant() == tenant) return *found;
  return fail(code::NOT_FOUND, "snapshot ", in_quotes(trim(typed)), " not found");
}

result<std::vector<pb::SnapshotRecord>> registry::snapshots_of(const std::string& tenant) {
  return records_in<pb::SnapshotRecord>(
      sql_.run("SELECT record FROM snapshots WHERE tenant = ?", {tenant}));
}

result<uint64_t> registry::count_kept(const std::string& tenant) {
  return count_in(
      sql_.run("SELECT count(*) FROM snapshots WHERE tenant = ? AND kept = ?", {tenant, "y"}));
}

/// Within a change.
result<> registry::edit_snapshot(const std::string& id,
                                 const std::function<void(pb::SnapshotRecord&)>& edit) {
  auto found = SPACE_TRY(first_of(records_in<pb::SnapshotRecord>(
      sql_.run("UPDATE snapshots SET kept = kept WHERE id = ? RETURNING record", {id}))));
  if (!found) return {};
  edit(*found);
  return write_snapshot_row(sql_, *found);
}

result<> registry::hide(const std::string& id) {
  return sql_.change([&] {
    return edit_snapshot(id, [](pb::SnapshotRecord& record) { record.set_removed(true); });
  });
}

result<> registry::erase(const std::string& id, const std::vector<pb::SnapshotRecord>& children) {
  return sql_.change([&]() -> result<> {
    for (const pb::SnapshotRecord& child : children) {
      SPACE_TRY(edit_snapshot(child.info().id(), [&](pb::SnapshotRecord& record) {
        record.mutable_info()->set_parent(child.info().parent());
      }));
    }
    return status_of(sql_.run("DELETE FROM snapshots WHERE id = ?", {id}));
  });
}

// ---- Parcels ----

result<> registry::put(const pb::Parcel& parcel) {
  return status_of(shared_.persist([&] {
    return sql_.run(
        "INSERT INTO parcels VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET record = ?3",
        {parcel.id(), parcel.subject(), parcel.SerializeAsString()});
  }));
}

result<> registry::remove_parcel(const std::string& id) {
  return status_of(sql_.run("DELETE FROM parcels WHERE id = ?", {id}));
}

result<pb::Parcel> registry::parcel(const std::string& id) {
  const auto found = SPACE_TRY(
      first_of(records_in<pb::Parcel>(sql_.run("SELECT record FROM parcels WHERE id = ?", {id}))));
  if (!found) return fail(code::NOT_FOUND, "the cluster has no parcel ", id);
  return *found;
}

result<std::optional<pb::Parcel>> registry::parcel_of(const std::string& subject) {
  auto all = SPACE_TRY(
      records_in<pb::Parcel>(sql_.run("SELECT record FROM parcels WHERE subject = ?", {subject})));
  std::erase_if(all, [](const pb::Parcel& each) { return each.parts() == 0; });
  if (all.empty()) return std::nullopt;
  return std::ranges::max(all, {}, &pb::Parcel::created_unix_ms);
}

// Rows are parsed afterwards, or a large cluster's transaction would sit idle for too long.
result<registry::everything> registry::read_all() {
  everything all;
  database::rows sessions;
  database::rows snapshots;
  database::rows templates;
  database::rows parcels;
  SPACE_TRY(sql_.read([&]() -> result<> {
    all.nodes = SPACE_TRY(nodes());
    sessions = SPACE_TRY(sql_.run("SELECT record, epoch FROM sessions"));
    all.uploaded = SPACE_TRY(sql_.run("SELECT uploaded FROM sessions"));
    snapshots = SPACE_TRY(sql_.run("SELECT record FROM snapshots"));
    templates = SPACE_TRY(sql_.run("SELECT record FROM templates"));
    parcels = SPACE_TRY(sql_.run("SELECT record FROM parcels"));
    return {};
  }));
  all.sessions = SPACE_TRY(sessions_in(std::move(sessions)));
  all.snapshots = SPACE_TRY(records_in<pb::SnapshotRecord>(std::move(snapshots)));
  all.templates = SPACE_TRY(records_in<pb::TemplateRecord>(std::move(templates)));
  all.parcels = SPACE_TRY(records_in<pb::Parcel>(std::move(parcels)));
  return all;
}

}  // namespace space::cluster
