// What gives way to new records. A log that has been full is, in order:
//
//     its early part | the head's gap | a thinned part | its newest records
//
// The thinned part has gaps where its traffic was. Its newest gap, which may be empty, marks its
// end, and has its size as `bytes`.
#include <algorithm>

#include "runtime/audit/log_file.hpp"
#include "runtime/audit/records.hpp"

namespace space::audit {
namespace {

pb::AuditLink end_of(const pb::AuditBlock& block) {
  pb::AuditLink link = block.previous();
  for (const std::string& record : block.records()) step_over(link, record);
  return link;
}

/// Where the thinned part begins.
pb::AuditLink edge_of(const pb::AuditHead& head) {
  return head.has_dropped() ? head.dropped() : head.early();
}

bool is_spared(const pb::AuditBlock& block) {
  pb::AuditRecord first;
  return first.ParseFromString(block.records(0)) && !can_flood(first);
}

uint64_t less(uint64_t whole, uint64_t part) { return whole - std::min(whole, part); }

}  // namespace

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
  if (!log.stored_mark || (!has_ended && !SPACE_TRY(shrink(log.head)))) return false;
  SPACE_TRY(save(log, has_ended));
  return true;
}

/// One step, which may free nothing yet. False if the log has no record left.
result<bool> log_file::shrink(pb::AuditHead& head) {
  const auto row = SPACE_TRY(database_->run(
      "SELECT reach, gap FROM gaps WHERE tenant = ? AND session = ? ORDER BY reach DESC LIMIT 1",
      {head.tenant(), head.session()}));
  const auto newest = gap_in(head, row);
  const uint64_t thinned_to = (newest ? newest->dropped() : edge_of(head)).sequence();
  if (!row.empty() && !newest) {
    SPACE_TRY(drop_all(head));
  } else if (thinned_to < head.last().sequence() &&
             (!newest || newest->bytes() < head.bytes() / 2)) {
    SPACE_TRY(thin_next(head, newest));
  } else if (newest) {
    SPACE_TRY(drop_oldest(head, *newest));
  } else if (head.early().sequence() > 0) {
    SPACE_TRY(drop_from_early_part(head));
  } else {
    return false;
  }
  return true;
}

/// Moves the end of the thinned part over one block. `stored` is the newest gap.
result<> log_file::thin_next(pb::AuditHead& head, std::optional<log_gap> stored) {
  *head.mutable_dropped() = edge_of(head);  // The early part grows no more.
  log_gap gap = stored.value_or(log_gap());
  if (!stored) *gap.mutable_early() = *gap.mutable_dropped() = head.dropped();
  const auto block = SPACE_TRY(block_after(head, gap.dropped()));
  if (!block) return drop_all(head);
  const bool stays = is_spared(*block);
  if (stored && (!stays || dropped_from(gap) == 0)) SPACE_TRY(delete_gap(head, gap));
  *gap.mutable_dropped() = end_of(*block);
  if (stays) {
    *gap.mutable_early() = gap.dropped();
    gap.set_bytes(gap.bytes() + block->ByteSizeLong() + block_overhead + gap_overhead);
  } else {
    SPACE_TRY(delete_block(head, *block));
  }
  if (!stays && !stored) {
    *head.mutable_dropped() = gap.dropped();
    return {};
  }
  head.set_bytes(head.bytes() + gap_overhead);
  return put_gap(head, gap);
}

/// Widens the head's gap over the first block of the thinned part.
result<> log_file::drop_oldest(pb::AuditHead& head, log_gap newest) {
  const auto block = SPACE_TRY(block_after(head, head.dropped()));
  if (!block) return drop_all(head);
  SPACE_TRY(delete_block(head, *block));
  *head.mutable_dropped() = end_of(*block);
  newest.set_bytes(less(newest.bytes(), block->ByteSizeLong() + block_overhead + gap_overhead));
  SPACE_TRY(put_gap(head, std::move(newest)));
  return join_gaps(head);
}

result<> log_file::join_gaps(pb::AuditHead& head) {
  const auto next = SPACE_TRY(first_gap_reaching(head, head.dropped().sequence()));
  if (!next || !same(next->early(), head.dropped())) return {};
  *head.mutable_dropped() = next->dropped();
  return delete_gap(head, *next);
}

result<> log_file::drop_from_early_part(pb::AuditHead& head) {
  const auto block = SPACE_TRY(block_with(head, head.early().sequence()));
  if (!block || !same(end_of(*block), head.early())) return drop_all(head);
  *head.mutable_dropped() = edge_of(head);
  *head.mutable_early() = block->previous();
  return delete_block(head, *block);
}

/// For a log that was changed: nothing in it can be relied on, and the limits must hold all the
/// same.
result<> log_file::drop_all(pb::AuditHead& head) {
  SPACE_TRY(delete_rows(head));
  head.set_tampered(true);
  head.clear_early();
  *head.mutable_dropped() = head.last();
  head.set_blocks(0);
  head.set_bytes(log_overhead);
  return {};
}

// ---- Rows ----

result<> log_file::delete_rows(const pb::AuditHead& head) {
  SPACE_TRY(database_->run("DELETE FROM blocks WHERE tenant = ? AND session = ?",
                           {head.tenant(), head.session()}));
  uint64_t held = less(head.last().sequence(), dropped_from(head));
  for (const std::string& row :
       SPACE_TRY(database_->run("DELETE FROM gaps WHERE tenant = ? AND session = ? RETURNING gap",
                                {head.tenant(), head.session()}))) {
    if (log_gap gap; signer_.open(row, gap)) held = less(held, dropped_from(gap));
  }
  dropped_records_ += held;
  return {};
}

result<> log_file::delete_block(pb::AuditHead& head, const pb::AuditBlock& block) {
  SPACE_TRY(
      database_->run("DELETE FROM blocks WHERE tenant = ? AND session = ? AND first = ?",
                     {head.tenant(), head.session(), sortable(block.previous().sequence() + 1)}));
  head.set_blocks(head.blocks() - 1);
  head.set_bytes(less(head.bytes(), block.ByteSizeLong() + block_overhead));
  dropped_records_ += block.records_size();
  return {};
}

/// None unless it continues the chain.
result<std::optional<pb::AuditBlock>> log_file::block_after(const pb::AuditHead& head,
                                                            const pb::AuditLink& link) {
  auto block = SPACE_TRY(block_with(head, link.sequence() + 1));
  if (block && (!same(block->previous(), link) ||
                link.sequence() + block->records_size() > head.last().sequence()))
    block.reset();
  return block;
}

/// From the columns `reach, gap`. One that is not as it was signed leaves the head `tampered`.
std::optional<log_gap> log_file::gap_in(pb::AuditHead& head, const database::rows& row) const {
  if (row.empty()) return std::nullopt;
  log_gap gap;
  if (signer_.open(row[1], gap) && gap.tenant().empty() && gap.session() == head.session() &&
      row[0] == sortable(gap.dropped().sequence()))
    return gap;
  head.set_tampered(true);
  return std::nullopt;
}

result<std::optional<log_gap>> log_file::first_gap_reaching(pb::AuditHead& head,
                                                            uint64_t sequence) {
  if (!head.has_dropped()) return std::nullopt;
  const auto row = SPACE_TRY(
      database_->run("SELECT reach, gap FROM gaps WHERE tenant = ? AND session = ? AND reach >= ? "
                     "ORDER BY reach LIMIT 1",
                     {head.tenant(), head.session(), sortable(sequence)}));
  return gap_in(head, row);
}

/// It names no tenant, so it cannot pass for a head.
result<> log_file::put_gap(const pb::AuditHead& head, log_gap gap) {
  gap.set_session(head.session());
  SPACE_TRY(database_->run(
      "INSERT INTO gaps VALUES (?1, ?2, ?3, ?4) "
      "ON CONFLICT (tenant, session, reach) DO UPDATE SET gap = ?4",
      {head.tenant(), head.session(), sortable(gap.dropped().sequence()), signer_.sign(gap)}));
  return {};
}

result<> log_file::delete_gap(pb::AuditHead& head, const log_gap& gap) {
  SPACE_TRY(database_->run("DELETE FROM gaps WHERE tenant = ? AND session = ? AND reach = ?",
                           {head.tenant(), head.session(), sortable(gap.dropped().sequence())}));
  head.set_bytes(less(head.bytes(), gap_overhead));
  return {};
}

}  // namespace space::audit
