#pragma once

#include <atomic>
#include <mutex>

#include "runtime/audit/chain.hpp"
#include "runtime/node/config.hpp"
#include "runtime/store/database.hpp"

namespace space::audit {

/// A log's tenant and session. Loss that no log has room for goes under an empty session.
using log_id = std::pair<std::string, std::string>;

/// What is to be appended to one log.
struct addition {
  struct record {
    std::string encoded;  // Without a sequence.
    bool can_flood = false;
  };
  std::vector<record> records;
  size_t bytes = 0;
  uint64_t lost = 0;  // Those that came after them.
  std::string name;
  bool ends = false;
  bool may_follow_end = false;  // So a log that begins with it is of a session long gone.
};
using batch = std::map<log_id, addition>;

/// The records after `early` are gone, up to and with `dropped`. A log's head is its first gap,
/// and the later ones are rows of their own.
using log_gap = pb::AuditHead;

/// A head, and the blocks that follow some place in its log as far as they are unbroken.
struct slice {
  std::optional<pb::AuditHead> head;
  log_gap gap;  // That the place is in, or else the next that is not the head's, if any.
  std::vector<pb::AuditBlock> blocks;
};

/// Whether the record after `sequence` was dropped.
inline bool is_at_gap(const log_gap& gap, uint64_t sequence) {
  return sequence >= gap.early().sequence() && sequence < gap.dropped().sequence();
}

inline uint64_t dropped_from(const log_gap& gap) {
  return gap.has_dropped() ? gap.dropped().sequence() - gap.early().sequence() : 0;
}

/// audit.db, or the same tables in a cluster's database. It keeps them within the size limits.
/// Calls block, and any thread may make them.
class log_file {
 public:
  static result<std::unique_ptr<log_file>> open(const std::string& path, std::string key,
                                                const config& settings);
  static result<> copy_into_cluster(const std::string& path, const config& settings);
  log_file(std::unique_ptr<database> opened, std::string key, const config& settings);

  static uint64_t log_limit(const config& settings) {
    return std::min(settings.audit_session_size, settings.audit_size / 8);
  }

  /// All or nothing. Returns how many older records were dropped for them. After a failure, the
  /// next call must bring the same.
  result<uint64_t> append(const batch& additions);
  result<> flush() const { return database_->flush(); }
  uint64_t bytes() const { return bytes_; }

  result<std::string> find(const std::string& tenant, std::string_view id_or_name);
  result<slice> slice_after(const log_id& id, uint64_t sequence);

  // The rest is for verification.

  /// Whether the log's rows are those that its head tells of.
  result<bool> matches_head(const log_id& id);

  struct roll {
    std::vector<std::string> tenants;
    bool is_complete = false;
  };
  result<roll> call_roll();

  /// Counts a tenant's logs a few at a time while they change, one census at a time. Each step
  /// names more sessions; the last has none, and compares the count with the tenant's account.
  struct census_step {
    std::vector<std::string> sessions;
    pb::AuditAccount stated;
    pb::AuditAccount counted;
  };
  void begin_census(const std::string& tenant);
  result<census_step> continue_census();

 private:
  // About what their rows and index entries take.
  static constexpr uint64_t log_overhead = 512;
  static constexpr uint64_t block_overhead = 96;
  static constexpr uint64_t gap_overhead = 224;

  struct open_log {
    pb::AuditHead head;
    std::optional<uint64_t> stored_mark;  // None for a new log.
    uint64_t stored_bytes = 0;
  };
  struct census {
    std::string reached;
    pb::AuditAccount counted;
    pb::AuditAccount stated;
    bool is_whole = false;
  };

  /// Under the mutex, and on one moment of what others write.
  template <class Work>
  auto reading(Work work) -> decltype(work()) {
    const std::lock_guard lock(mutex_);
    decltype(work()) found;
    SPACE_TRY(database_->read([&] { return (found = work()).map([](const auto&) {}); }));
    return found;
  }

  result<> load_accounts();
  result<> catch_up();
  result<bool> is_written_already();
  result<pb::AuditAccount*> account_to_change(const std::string& tenant);
  result<pb::AuditRoster> load_roster();
  result<open_log> load(const log_id& id);
  result<> save(const open_log& log, bool remove = false);
  result<std::optional<pb::AuditBlock>> block_with(const pb::AuditHead& head, uint64_t sequence);

  // ---- log_file_append.cpp ----

  result<> write(const batch& additions);
  result<> extend(const log_id& id, const addition& more);
  result<> put_block(pb::AuditHead& head, const pb::AuditBlock& block);

  // ---- log_file_shrink.cpp ----

  result<bool> make_room();
  result<bool> shrink(pb::AuditHead& head);
  result<> thin_next(pb::AuditHead& head, std::optional<log_gap> stored);
  result<> drop_oldest(pb::AuditHead& head, log_gap newest);
  result<> drop_from_early_part(pb::AuditHead& head);
  result<> drop_all(pb::AuditHead& head);
  result<> delete_rows(const pb::AuditHead& head);
  result<> delete_block(pb::AuditHead& head, const pb::AuditBlock& block);
  result<std::optional<pb::AuditBlock>> block_after(const pb::AuditHead& head,
                                                    const pb::AuditLink& link);
  std::optional<log_gap> gap_in(pb::AuditHead& head, const database::rows& row) const;
  result<std::optional<log_gap>> first_gap_reaching(pb::AuditHead& head, uint64_t sequence);
  result<> put_gap(const pb::AuditHead& head, log_gap gap);
  result<> delete_gap(pb::AuditHead& head, const log_gap& gap);
  result<> join_gaps(pb::AuditHead& head);

  const std::unique_ptr<database> database_;
  const std::string writer_;  // In a cluster.
  std::string batch_mark_;
  const signer signer_;
  const uint64_t node_limit_;
  const uint64_t log_limit_;
  std::atomic<uint64_t> bytes_ = 0;

  std::mutex mutex_;
  std::map<std::string, pb::AuditAccount> accounts_;
  std::optional<census> census_;

  // Of the transaction under way.
  std::map<std::string, pb::AuditAccount> changed_;
  std::optional<census> changed_census_;
  uint64_t changed_bytes_ = 0;
  uint64_t dropped_records_ = 0;
};

}  // namespace space::audit
