// How logs grow, and what gives way to them.
#include <algorithm>

#include "runtime/audit/log_file.hpp"
#include "runtime/audit/records.hpp"
#include "runtime/os/text.hpp"

namespace space::audit {
namespace {

// About what their rows and index entries take.
constexpr uint64_t log_overhead = 512;
constexpr uint64_t block_overhead = 96;

pb::AuditLink end_of(const pb::AuditBlock& block) {
  pb::AuditLink link = block.previous();
  for (const std::string& record : block.records()) step_over(link, record);
  return link;
}

}  // namespace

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

  const std::string gap = gap_record(pb::AuditGap::LOST, more.lost, now).SerializeAsString();
  const size_t count = more.records.size() + (more.lost > 0 ? 1 : 0);
  const size_t block_limit = std::min(log_limit_ / 16, 32 * kibibyte);
  for (size_t next = 0; next < count;) {
    pb::AuditBlock block;
    *block.mutable_previous() = head.last();
    for (size_t size = 0; next < count && size < block_limit; ++next) {
      std::string record = numbered(head.last().sequence() + 1,
                                    next < more.records.size() ? more.records[next] : gap);
      size += record.size();
      step_over(*head.mutable_last(), record);
      block.add_records(std::move(record));
    }
    SPACE_TRY(put_block(head, block));
    while (head.bytes() > log_limit_ && SPACE_TRY(drop_block(head))) {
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

/// Widens the log's one gap: towards its end while it can, and only then into its early part.
result<bool> log_file::drop_block(pb::AuditHead& head) {
  const pb::AuditLink edge = head.has_dropped() ? head.dropped() : head.early();
  const bool forwards = edge.sequence() < head.last().sequence();
  const uint64_t doomed = forwards ? edge.sequence() + 1 : head.early().sequence();
  if (doomed == 0) return false;
  const auto block = SPACE_TRY(block_with(head, doomed));
  const pb::AuditLink end = block ? end_of(*block) : pb::AuditLink();
  const bool fits = block && end.sequence() <= head.last().sequence() &&
                    (forwards ? same(block->previous(), edge) : same(end, head.early()));
  if (!fits) {
    // Nothing in it can be relied on, and the limits must hold all the same.
    SPACE_TRY(database_->run("DELETE FROM blocks WHERE tenant = ? AND session = ?",
                             {head.tenant(), head.session()}));
    head.set_tampered(true);
    head.clear_early();
    *head.mutable_dropped() = head.last();
    head.set_blocks(0);
    head.set_bytes(log_overhead);
    return true;
  }
  SPACE_TRY(
      database_->run("DELETE FROM blocks WHERE tenant = ? AND session = ? AND first = ?",
                     {head.tenant(), head.session(), sortable(block->previous().sequence() + 1)}));
  *head.mutable_dropped() = forwards ? end : edge;
  if (!forwards) *head.mutable_early() = block->previous();
  head.set_blocks(head.blocks() - 1);
  head.set_bytes(head.bytes() - std::min(head.bytes(), block->ByteSizeLong() + block_overhead));
  dropped_records_ += block->records_size();
  return true;
}

/// At the cost of the tenant that has the most.
result<bool> log_file::make_room() {
  const pb::AuditAccount* largest = nullptr;
  const auto consider = [&](const pb::AuditAccount& account) {
    if (largest == nullptr || account.bytes() > largest->bytes()) largest = &account;
  };
  for (const auto& [tenant, account] : changed_) consider(account);
  for (const auto& [tenant, account] : accounts_) {
    if (!changed_.contains(tenant)) consider(account);
  }
  if (largest == nullptr) return false;
  const auto first = SPACE_TRY(database_->run(
      "SELECT session FROM logs WHERE tenant = ? ORDER BY rank LIMIT 1", {largest->tenant()}));
  if (first.empty()) return false;
  open_log log = SPACE_TRY(load({largest->tenant(), first.front()}));
  const bool has_ended = log.head.ended_unix_ms() > 0;
  if (!log.stored_mark || (!has_ended && !SPACE_TRY(drop_block(log.head)))) return false;
  SPACE_TRY(save(log, has_ended));
  return true;
}

}  // namespace space::audit
