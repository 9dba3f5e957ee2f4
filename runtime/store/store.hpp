#pragma once

#include <atomic>
#include <optional>

#include "messages/cluster.pb.h"
#include "messages/frame.hpp"
#include "runtime/store/database.hpp"

namespace space {

/// What a node must remember across a restart, or a cluster in common. Calls block, and any thread
/// may make them.
class store {
 public:
  static result<store> open(const std::string& path);
  static result<store> connect(const std::string& url);

  // A session's row changes only for the epoch that it has, and while that lease stands. A single
  // node's is zero.
  result<> put(const pb::SessionRecord& record) { return put_all({&record, 1}); }
  result<> put_all(std::span<const pb::SessionRecord> records);
  result<> remove_session(const std::string& id, uint64_t epoch = 0);
  result<std::optional<pb::SessionRecord>> session(const std::string& id);
  result<std::vector<pb::SessionRecord>> sessions(uint64_t epoch = 0);

  result<> put(const pb::SnapshotRecord& record);
  /// Its `children` come with their new parent.
  result<> remove_snapshot(const std::string& id,
                           const std::vector<pb::SnapshotRecord>& children = {});
  result<std::vector<pb::SnapshotRecord>> snapshots();

  result<> put(const pb::TemplateRecord& record);
  result<> remove_template(const std::string& tenant, const std::string& name);
  result<std::vector<pb::TemplateRecord>> templates();

  /// Small records that their owners encode, such as secrets. Changes are flushed at once.
  result<> put_record(std::string_view kind, std::string_view key, std::string_view record);
  result<> remove_record(std::string_view kind, std::string_view key);
  result<std::vector<std::string>> records(std::string_view kind);

  /// In a cluster, it changes with every template and small record.
  result<std::string> revision();

  /// Makes all changes so far survive a power cut.
  result<> flush() const { return database_->flush(); }

  /// Repeats `work` throughout an outage, so that its outcome is known. Sessions are read and
  /// written so.
  template <class Work>
  auto persist(Work work) -> decltype(work()) {
    for (;; pause()) {
      auto outcome = work();
      if (outcome || !is_outage(outcome.error()) || *is_stopping_) return outcome;
    }
  }
  void stop_persisting() { *is_stopping_ = true; }

  database& sql() const { return *database_; }

 private:
  explicit store(std::unique_ptr<database> opened) : database_(std::move(opened)) {}

  static void pause();
  result<> revise(const char* sql, database::values given, bool makes_room);

  std::unique_ptr<database> database_;
  std::unique_ptr<std::atomic<bool>> is_stopping_ = std::make_unique<std::atomic<bool>>();
};

/// What a write for a session that is no longer ours fails with.
inline failure not_the_owner() {
  return fail(code::INTERRUPTED, "the session has moved to another node");
}

/// Zero, which is no lease, is empty.
inline std::string epoch_key(uint64_t epoch) { return epoch == 0 ? "" : sortable(epoch); }

template <class Record>
result<std::vector<Record>> records_in(result<database::rows> rows) {
  std::vector<Record> records;
  for (const std::string& row : SPACE_TRY(std::move(rows))) {
    auto record = parse<Record>(row);
    if (!record) return within(record.error(), "the store is damaged");
    records.push_back(std::move(*record));
  }
  return records;
}

/// From the columns `record, epoch`.
result<std::vector<pb::SessionRecord>> sessions_in(result<database::rows> rows);

template <class Record>
result<std::optional<Record>> first_of(result<std::vector<Record>> all) {
  if (!all) return failure(all.error());
  return all->empty() ? std::nullopt : std::optional(std::move(all->front()));
}

inline result<> status_of(const result<database::rows>& rows) {
  if (!rows) return failure(rows.error());
  return {};
}

/// Within a change.
result<> write_snapshot_row(database& into, const pb::SnapshotRecord& record);

}  // namespace space
