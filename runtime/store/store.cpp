#include "runtime/store/store.hpp"

#include <array>
#include <thread>

#include "runtime/os/text.hpp"

namespace space {
namespace {

// A released step never changes: add another.
constexpr std::array migrations{
    // `uploaded` is the snapshot that a session would resume from on another node. Tables with
    // large rows have rowids, or SQLite would read each row that a search passes.
    R"(CREATE TABLE sessions (id BLOB PRIMARY KEY, tenant BLOB, name BLOB, epoch BLOB, sandbox BLOB,
                              uploaded BLOB, record BLOB NOT NULL);
       CREATE UNIQUE INDEX sessions_by_name ON sessions (tenant, name) WHERE length(name) > 0;
       CREATE INDEX sessions_by_tenant ON sessions (tenant);
       CREATE INDEX sessions_by_epoch ON sessions (epoch) WHERE length(epoch) > 0;
       CREATE TABLE templates (tenant BLOB, name BLOB, record BLOB NOT NULL,
                               PRIMARY KEY (tenant, name)) WITHOUT ROWID;
       CREATE TABLE snapshots (id BLOB PRIMARY KEY, tenant BLOB, kept BLOB, record BLOB NOT NULL);
       CREATE INDEX snapshots_by_tenant ON snapshots (tenant, kept);
       CREATE TABLE records (kind BLOB, key BLOB, record BLOB NOT NULL,
                             PRIMARY KEY (kind, key)) WITHOUT ROWID;
       CREATE TABLE nodes (name BLOB PRIMARY KEY, epoch BLOB, beat BLOB, draining BLOB,
                           record BLOB NOT NULL);
       CREATE TABLE parcels (id BLOB PRIMARY KEY, subject BLOB, record BLOB NOT NULL);
       CREATE INDEX parcels_by_subject ON parcels (subject);)",
};

constexpr std::string_view revision_kind = "revision";
constexpr const char* write_record =
    "INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT (kind, key) DO UPDATE SET record = ?3";

result<> write_session_row(database& into, const pb::SessionRecord& record) {
  const pb::Session& session = record.session();
  const auto written = into.run(
      R"(INSERT INTO sessions SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7
         WHERE length(?4) = 0 OR EXISTS (SELECT 1 FROM nodes WHERE epoch = ?4)
         ON CONFLICT (id) DO UPDATE SET sandbox = ?5, record = ?7,
           uploaded = CASE WHEN sessions.sandbox = ?5 THEN sessions.uploaded ELSE ?6 END
         WHERE sessions.epoch = ?4 RETURNING id)",
      {session.id(), record.tenant(), lower_case(session.name()), epoch_key(record.epoch()),
       record.sandbox(), record.origin(), record.SerializeAsString()});
  if (!written && written.error().code == code::EXISTS)
    return fail(code::EXISTS, "a session named ", in_quotes(session.name()), " already exists");
  if (written && written->empty()) return not_the_owner();
  return status_of(written);
}

}  // namespace

result<std::vector<pb::SessionRecord>> sessions_in(result<database::rows> rows) {
  const database::rows columns = SPACE_TRY(std::move(rows));
  std::vector<pb::SessionRecord> records;
  for (size_t at = 0; at < columns.size(); at += 2) {
    if (!records.emplace_back().ParseFromString(columns[at]))
      return fail(code::INTERNAL, "the store is damaged: a session's row cannot be read");
    records.back().set_epoch(from_sortable(columns[at + 1]));
  }
  return records;
}

result<> write_snapshot_row(database& into, const pb::SnapshotRecord& record) {
  const bool is_kept = record.info().kind() == pb::Snapshot::USER && !record.removed();
  return status_of(into.run(
      "INSERT INTO snapshots VALUES (?1, ?2, ?3, ?4) "
      "ON CONFLICT (id) DO UPDATE SET kept = ?3, record = ?4",
      {record.info().id(), record.tenant(), is_kept ? "y" : "", record.SerializeAsString()}));
}

result<store> store::open(const std::string& path) {
  auto opened = database::open(path, migrations);
  if (!opened) return within(opened.error(), path);
  return store(std::move(*opened));
}

result<store> store::connect(const std::string& url) {
  auto opened = database::connect(url, "state", migrations);
  if (!opened) return within(opened.error(), "cluster.database");
  return store(std::move(*opened));
}

void store::pause() { std::this_thread::sleep_for(std::chrono::milliseconds(100)); }

result<> store::put_all(std::span<const pb::SessionRecord> records) {
  const auto changes = [&]() -> result<> {
    for (const pb::SessionRecord& record : records)
      SPACE_TRY(write_session_row(*database_, record));
    return {};
  };
  return persist([&] { return database_->change(changes); });
}

result<> store::remove_session(const std::string& id, uint64_t epoch) {
  const auto changes = [&]() -> result<> {
    const auto removed = SPACE_TRY(database_->run(
        "DELETE FROM sessions WHERE id = ? AND epoch = ? RETURNING id", {id, epoch_key(epoch)}));
    if (!removed.empty() ||
        SPACE_TRY(database_->run("SELECT id FROM sessions WHERE id = ?", {id})).empty())
      return {};
    return not_the_owner();
  };
  return persist([&] { return database_->change(changes, true); });
}

result<std::optional<pb::SessionRecord>> store::session(const std::string& id) {
  return first_of(sessions_in(persist(
      [&] { return database_->run("SELECT record, epoch FROM sessions WHERE id = ?", {id}); })));
}

result<std::vector<pb::SessionRecord>> store::sessions(uint64_t epoch) {
  const char* sql = epoch == 0 ? "SELECT record, epoch FROM sessions WHERE epoch = ?"
                               : "SELECT record, epoch FROM sessions "
                                 "WHERE epoch = ? AND length(epoch) > 0";
  return sessions_in(persist([&] { return database_->run(sql, {epoch_key(epoch)}); }));
}

result<> store::put(const pb::SnapshotRecord& record) {
  return database_->change([&] { return write_snapshot_row(*database_, record); },
                           record.removed());
}

result<> store::remove_snapshot(const std::string& id,
                                const std::vector<pb::SnapshotRecord>& children) {
  const auto changes = [&]() -> result<> {
    SPACE_TRY(database_->run("DELETE FROM snapshots WHERE id = ?", {id}));
    for (const pb::SnapshotRecord& child : children)
      SPACE_TRY(write_snapshot_row(*database_, child));
    return {};
  };
  return database_->change(changes, true);
}

result<std::vector<pb::SnapshotRecord>> store::snapshots() {
  return records_in<pb::SnapshotRecord>(database_->run("SELECT record FROM snapshots"));
}

result<> store::revise(const char* sql, database::values given, bool makes_room) {
  const auto changes = [&]() -> result<> {
    SPACE_TRY(database_->run(sql, given));
    if (!database_->is_shared()) return {};
    return status_of(database_->run(write_record, {revision_kind, "", random_hex(16)}));
  };
  return database_->change(changes, makes_room);
}

result<std::string> store::revision() {
  return SPACE_TRY(first_of(records(revision_kind))).value_or("");
}

result<> store::put(const pb::TemplateRecord& record) {
  return revise(
      "INSERT INTO templates VALUES (?1, ?2, ?3) "
      "ON CONFLICT (tenant, name) DO UPDATE SET record = ?3",
      {record.tenant(), record.info().name(), record.SerializeAsString()}, false);
}

result<> store::remove_template(const std::string& tenant, const std::string& name) {
  return revise("DELETE FROM templates WHERE tenant = ? AND name = ?", {tenant, name}, true);
}

result<std::vector<pb::TemplateRecord>> store::templates() {
  return records_in<pb::TemplateRecord>(
      persist([&] { return database_->run("SELECT record FROM templates"); }));
}

result<> store::put_record(std::string_view kind, std::string_view key, std::string_view record) {
  SPACE_TRY(revise(write_record, {kind, key, record}, false));
  return flush();
}

result<> store::remove_record(std::string_view kind, std::string_view key) {
  SPACE_TRY(revise("DELETE FROM records WHERE kind = ? AND key = ?", {kind, key}, true));
  return flush();
}

result<std::vector<std::string>> store::records(std::string_view kind) {
  return database_->run("SELECT record FROM records WHERE kind = ?", {kind});
}

}  // namespace space
