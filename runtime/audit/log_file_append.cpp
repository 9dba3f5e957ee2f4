// How logs grow.
#include <algorithm>

#include "runtime/audit/log_file.hpp"
#include "runtime/audit/records.hpp"
#include "runtime/os/text.hpp"

namespace space::audit {

result<uint64_t> log_file::append(const batch& additions) {
  const std::lock_guard lock(mutex_);
  SPACE_TRY(database_->change([&] { return write(additions); }));
  if (database_->is_shared()) batch_mark_ = random_hex(16);
  for (auto& [tenant, account] : changed_) accounts_[tenant] = std::move(account);
  census_ = changed_census_;
  bytes_ = changed_bytes_;
  return dropped_records_;
}

/// A commit that an outage cut short may have gone through.
result<bool> log_file::is_written_already() {
  if (!database_->is_shared()) return false;
  return SPACE_TRY(
             database_->run("INSERT INTO writers VALUES (?1, ?2) ON CONFLICT (name) "
                            "DO UPDATE SET batch = ?2 WHERE writers.batch <> ?2 RETURNING name",
                            {writer_, batch_mark_}))
      .empty();
}

/// It may be rolled back and run again.
result<> log_file::write(const batch& additions) {
  SPACE_TRY(database_->lock("audit"));
  SPACE_TRY(catch_up());
  changed_.clear();
  changed_census_ = census_;
  changed_bytes_ = bytes_;
  dropped_records_ = 0;
  if (SPACE_TRY(is_written_already())) return {};
  for (const auto& [id, more] : additions) SPACE_TRY(extend(id, more));
  while (changed_bytes_ > node_limit_ && SPACE_TRY(make_room())) {
  }
  for (const auto& [tenant, account] : changed_) {
    SPACE_TRY(database_->run(
        "INSERT INTO accounts VALUES (?1, ?2) ON CONFLICT (tenant) DO UPDATE SET account = ?2",
        {tenant, signer_.sign(account)}));
  }
  return {};
}

result<> log_file::extend(const log_id& id, const addition& more) {
  if (id.second.empty()) {
    pb::AuditAccount& account = *SPACE_TRY(account_to_change(id.first));
    account.set_dropped_records(account.dropped_records() + more.lost);
    return {};
  }
  open_log log = SPACE_TRY(load(id));
  pb::AuditHead& head = log.head;
  const int64_t now = unix_ms_now();
  if (!log.stored_mark) {
    head.set_created_unix_ms(now);
    head.set_bytes(log_overhead);
  }
  if (!more.name.empty()) head.set_name(more.name);
  if (more.ends || (more.may_follow_end && !log.stored_mark)) head.set_ended_unix_ms(now);
  head.set_lost_records(head.lost_records() + more.lost);

  const addition::record gap{gap_record(pb::AuditGap::LOST, more.lost, now).SerializeAsString(),
                             true};
  const auto at = [&](size_t index) -> const addition::record& {
    return index < more.records.size() ? more.records[index] : gap;
  };
  const size_t count = more.records.size() + (more.lost > 0 ? 1 : 0);
  const size_t block_limit = std::min(log_limit_ / 16, 32 * kibibyte);
  for (size_t next = 0; next < count;) {
    pb::AuditBlock block;
    *block.mutable_previous() = head.last();
    // Blocks give way whole, so none has both kinds.
    const bool kind = at(next).can_flood;
    for (size_t size = 0; next < count && size < block_limit && at(next).can_flood == kind;
         ++next) {
      std::string record = numbered(head.last().sequence() + 1, at(next).encoded);
      size += record.size();
      step_over(*head.mutable_last(), record);
      block.add_records(std::move(record));
    }
    SPACE_TRY(put_block(head, block));
    // A log that has just filled may have many blocks to pass over, and other logs wait meanwhile.
    constexpr int max_steps = 512;
    for (int step = 0; step < max_steps && head.bytes() > log_limit_; ++step) {
      if (!SPACE_TRY(shrink(head))) break;
    }
  }
  return save(log);
}

result<> log_file::put_block(pb::AuditHead& head, const pb::AuditBlock& block) {
  const std::string row = block.SerializeAsString();
  SPACE_TRY(database_->run(
      "INSERT INTO blocks VALUES (?1, ?2, ?3, ?4) "
      "ON CONFLICT (tenant, session, first) DO UPDATE SET block = ?4",
      {head.tenant(), head.session(), sortable(block.previous().sequence() + 1), row}));
  head.set_blocks(head.blocks() + 1);
  head.set_bytes(head.bytes() + row.size() + block_overhead);
  if (!head.has_dropped() && head.bytes() <= log_limit_ / 4) *head.mutable_early() = head.last();
  return {};
}

}  // namespace space::audit
