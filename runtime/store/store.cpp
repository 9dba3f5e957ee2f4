#include "runtime/store/store.hpp"

#include <array>

#include "messages/frame.hpp"

namespace space {
namespace {

// A released step never changes: add another.
constexpr std::array migrations{
    R"(CREATE TABLE sessions (id BLOB PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
       CREATE TABLE templates (tenant BLOB, name BLOB, record BLOB NOT NULL,
                               PRIMARY KEY (tenant, name)) WITHOUT ROWID;)",
    "CREATE TABLE snapshots (id BLOB PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;",
    R"(CREATE TABLE records (kind BLOB, key BLOB, record BLOB NOT NULL,
                             PRIMARY KEY (kind, key)) WITHOUT ROWID;)",
};

template <class Record>
result<std::vector<Record>> records_in(result<std::vector<std::string>> rows) {
  std::vector<Record> records;
  for (const std::string& row : SPACE_TRY(std::move(rows))) {
    auto record = parse<Record>(row);
    if (!record) return within(record.error(), "the store is damaged");
    records.push_back(std::move(*record));
  }
  return records;
}

result<> status_of(const result<std::vector<std::string>>& rows) {
  if (!rows) return failure(rows.error());
  return {};
}

result<> write(database& into, const pb::SessionRecord& record) {
  return status_of(into.run("INSERT OR REPLACE INTO sessions VALUES (?, ?)",
                            {record.session().id(), record.SerializeAsString()}));
}

result<> write(database& into, const pb::SnapshotRecord& record) {
  return status_of(into.run("INSERT OR REPLACE INTO snapshots VALUES (?, ?)",
                            {record.info().id(), record.SerializeAsString()}));
}

}  // namespace

result<store> store::open(const std::string& path) {
  auto opened = database::open(path, migrations);
  if (!opened) return within(opened.error(), path);
  return store(std::move(*opened));
}

result<> store::remove(const char* sql, std::initializer_list<std::string_view> key) {
  return database_.change([&] { return status_of(database_.run(sql, key)); }, true);
}

result<> store::put(const pb::SessionRecord& record) {
  return database_.change([&] { return write(database_, record); });
}

result<> store::put_all(const std::vector<pb::SessionRecord>& records) {
  return database_.change([&]() -> result<> {
    for (const pb::SessionRecord& record : records) SPACE_TRY(write(database_, record));
    return {};
  });
}

result<> store::remove_session(const std::string& id) {
  return remove("DELETE FROM sessions WHERE id = ?", {id});
}

result<std::optional<pb::SessionRecord>> store::session(const std::string& id) {
  const auto found = SPACE_TRY(records_in<pb::SessionRecord>(
      database_.run("SELECT record FROM sessions WHERE id = ?", {id})));
  return found.empty() ? std::nullopt : std::optional(found.front());
}

result<std::vector<pb::SessionRecord>> store::sessions() {
  return records_in<pb::SessionRecord>(database_.run("SELECT record FROM sessions"));
}

result<> store::put(const pb::SnapshotRecord& record) {
  return database_.change([&] { return write(database_, record); }, record.removed());
}

result<> store::remove_snapshot(const std::string& id,
                                const std::vector<pb::SnapshotRecord>& children) {
  const auto changes = [&]() -> result<> {
    SPACE_TRY(database_.run("DELETE FROM snapshots WHERE id = ?", {id}));
    for (const pb::SnapshotRecord& child : children) SPACE_TRY(write(database_, child));
    return {};
  };
  return database_.change(changes, true);
}

result<std::vector<pb::SnapshotRecord>> store::snapshots() {
  return records_in<pb::SnapshotRecord>(database_.run("SELECT record FROM snapshots"));
}

result<> store::put(const pb::TemplateRecord& record) {
  return database_.change([&] {
    return status_of(
        database_.run("INSERT OR REPLACE INTO templates VALUES (?, ?, ?)",
                      {record.tenant(), record.info().name(), record.SerializeAsString()}));
  });
}

result<> store::remove_template(const std::string& tenant, const std::string& name) {
  return remove("DELETE FROM templates WHERE tenant = ? AND name = ?", {tenant, name});
}

result<std::vector<pb::TemplateRecord>> store::templates() {
  return records_in<pb::TemplateRecord>(database_.run("SELECT record FROM templates"));
}

result<> store::put_record(std::string_view kind, std::string_view key, std::string_view record) {
  SPACE_TRY(database_.change([&] {
    return status_of(
        database_.run("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", {kind, key, record}));
  }));
  return flush();
}

result<> store::remove_record(std::string_view kind, std::string_view key) {
  SPACE_TRY(remove("DELETE FROM records WHERE kind = ? AND key = ?", {kind, key}));
  return flush();
}

result<std::vector<std::string>> store::records(std::string_view kind) {
  return database_.run("SELECT record FROM records WHERE kind = ?", {kind});
}

}  // namespace space
