#include "runtime/cluster/moving_in.hpp"

#include "runtime/audit/log_file.hpp"
#include "runtime/node/log.hpp"
#include "runtime/node/snapshot_catalog.hpp"
#include "runtime/os/text.hpp"
#include "runtime/secrets/sealer.hpp"

namespace space::cluster {
namespace {

// Kinds of record. A node's own store has the first too, once it is a member.
constexpr std::string_view cluster_mark = "cluster";
constexpr std::string_view folder_mark = "state folder";
constexpr std::string_view founder_mark = "founder";  // The folder that is moving in, until it has.

result<std::string> mark_in(store& where, std::string_view kind) {
  return SPACE_TRY(first_of(where.records(kind))).value_or("");
}

result<std::string> lasting_mark(store& where, std::string_view kind) {
  if (SPACE_TRY(mark_in(where, kind)).empty())
    SPACE_TRY(where.put_record(kind, kind, random_hex(32)));
  return mark_in(where, kind);
}

result<bool> has_users_state(store& own) {
  return !SPACE_TRY(
              own.sql().run("SELECT id FROM sessions UNION ALL SELECT id FROM snapshots UNION ALL "
                            "SELECT name FROM templates UNION ALL SELECT key FROM records WHERE "
                            "kind IN (?, ?)",
                            {"secret", "api key"}))
              .empty();
}

result<> copy_records(store& own, store& shared) {
  const auto columns = SPACE_TRY(own.sql().run(
      "SELECT kind, key, record FROM records WHERE kind NOT IN (?, ?)", {"probe", folder_mark}));
  for (size_t at = 0; at < columns.size(); at += 3)
    SPACE_TRY(shared.put_record(columns[at], columns[at + 1], columns[at + 2]));
  return {};
}

result<> move_snapshots(services& host, member& cluster, const snapshot_catalog& catalog,
                        std::vector<pb::SnapshotRecord> snapshots) {
  std::ranges::sort(snapshots, {},
                    [](const auto& record) { return record.info().created_unix_ms(); });
  for (const pb::SnapshotRecord& record : snapshots) {
    if (SPACE_TRY(cluster.rows.snapshot(record.info().id()))) continue;
    const auto base = SPACE_TRY(cluster.files.choose_base(record, catalog.ancestors_of(record)));
    SPACE_TRY(cluster.files.upload(record, base));
    SPACE_TRY(host.state.put(record));
  }
  return {};
}

}  // namespace

result<> check_is_single(store& own) {
  if (SPACE_TRY(mark_in(own, cluster_mark)).empty()) return {};
  return fail(code::WRONG_STATE,
              "this state folder belongs to a cluster, and the config has no [cluster]");
}

result<std::string> bind_folder(store& own, store& shared, const std::string& folder,
                                const config& settings, bool moves_in) {
  std::string ours = SPACE_TRY(lasting_mark(own, folder_mark));
  const std::string joined = SPACE_TRY(mark_in(own, cluster_mark));
  const std::string found = SPACE_TRY(mark_in(shared, cluster_mark));
  const std::string founder = SPACE_TRY(mark_in(shared, founder_mark));
  if (!joined.empty() && joined != found)
    return fail(code::WRONG_STATE,
                "this state folder belongs to another cluster than cluster.database holds");
  if (!joined.empty()) {
    if (founder == ours) SPACE_TRY(shared.remove_record(founder_mark, founder_mark));
    return ours;
  }
  if (!founder.empty() && (founder != ours || !moves_in))
    return fail(code::WRONG_STATE,
                "a node's --move-into-cluster has not finished; run it again there");
  if (!moves_in && SPACE_TRY(has_users_state(own))) {
    return fail(code::WRONG_STATE,
                "this state folder has a single node's sessions, templates or secrets; take them "
                "along with `spaced --move-into-cluster`, or use a new folder");
  }
  if (!moves_in) {
    SPACE_TRY(
        own.put_record(cluster_mark, cluster_mark, SPACE_TRY(lasting_mark(shared, cluster_mark))));
    return ours;
  }
  if (!found.empty() && founder.empty())
    return fail(code::WRONG_STATE,
                "only an empty cluster can take a node's state, and this one has had nodes");
  if (!SPACE_TRY(own.sql().run("SELECT id FROM sessions WHERE sandbox >= ? AND sandbox < ? AND "
                               "length(sandbox) > 16",
                               {"d", "e"}))
           .empty())
    return fail(code::UNSUPPORTED,
                "a cluster has no Docker backend; `space branch --backend` those sessions first");
  if (const auto key = secrets::sealer::open(settings.secrets_key_file, own); !key)
    return within(
        key.error(),
        "make the cluster with `space-admin cluster init --key-file` and this node's key");
  SPACE_TRY(shared.put_record(founder_mark, founder_mark, ours));
  SPACE_TRY(lasting_mark(shared, cluster_mark));
  SPACE_TRY(copy_records(own, shared));
  SPACE_TRY(audit::log_file::copy_into_cluster(folder + "/audit.db", settings));
  return ours;
}

result<> move_in(services& host, member& cluster) {
  if (!SPACE_TRY(mark_in(host.local, cluster_mark)).empty()) return {};
  if (cluster.pool == nullptr) return fail(code::INVALID, "a control plane cannot bring sessions");
  std::vector<pb::SessionRecord> sessions = SPACE_TRY(host.local.sessions());
  std::vector<pb::SnapshotRecord> snapshots = SPACE_TRY(host.local.snapshots());
  const auto templates = SPACE_TRY(host.local.templates());
  const inventory held = SPACE_TRY(cluster.pool->list());
  const std::set<std::string> with_files(held.snapshots.begin(), held.snapshots.end());
  std::erase_if(snapshots,
                [&](const auto& record) { return !with_files.contains(record.info().id()); });

  snapshot_catalog catalog;
  std::set<std::string> digests;
  for (const auto& record : templates) digests.insert(record.info().digest());
  for (const auto& record : sessions) digests.insert(record.session().template_digest());
  for (const auto& record : snapshots) {
    digests.insert(record.info().settings().template_digest());
    catalog.add(record);
  }
  for (const std::string& digest : digests) {
    if (!SPACE_TRY(cluster.rows.parcel_of(digest)))
      SPACE_TRY(cluster.files.upload_template(stored_name_of(digest), digest));
  }
  for (const auto& record : templates) SPACE_TRY(host.state.put(record));
  SPACE_TRY(move_snapshots(host, cluster, catalog, snapshots));

  SPACE_TRY(host.state.sql().run("DELETE FROM sessions"));  // Of an earlier attempt.
  for (pb::SessionRecord& record : sessions) {
    record.set_epoch(cluster.lease.epoch());
    record.mutable_session()->set_node(cluster.lease.name());
    SPACE_TRY(host.state.put(record));
    if (const pb::SnapshotRecord* head = catalog.head_of(record)) {
      SPACE_TRY(host.state.sql().run("UPDATE sessions SET uploaded = ? WHERE id = ?",
                                     {head->info().id(), record.session().id()}));
    }
  }
  SPACE_TRY(host.local.put_record(cluster_mark, cluster_mark,
                                  SPACE_TRY(mark_in(host.state, cluster_mark))));
  log::info("moved into the cluster; now start spaced",
            {{"sessions", concat(sessions.size())}, {"snapshots", concat(snapshots.size())}});
  return host.state.remove_record(founder_mark, founder_mark);
}

}  // namespace space::cluster
