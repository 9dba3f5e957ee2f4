#include "runtime/audit/log_file.hpp"

#include <algorithm>
#include <array>

#include "runtime/os/text.hpp"

namespace space::audit {
namespace {

// A released step never changes: add another.
constexpr std::array log_migrations{
    R"(CREATE TABLE logs (tenant BLOB, session BLOB, name BLOB, created BLOB, rank BLOB, head BLOB,
                          PRIMARY KEY (tenant, session)) WITHOUT ROWID;
       CREATE INDEX logs_by_name ON logs (tenant, name, created) WHERE length(name) > 0;
       CREATE INDEX logs_by_rank ON logs (tenant, rank);
       CREATE TABLE blocks (tenant BLOB, session BLOB, first BLOB, block BLOB);
       CREATE UNIQUE INDEX blocks_in_order ON blocks (tenant, session, first);
       CREATE TABLE accounts (tenant BLOB PRIMARY KEY, account BLOB) WITHOUT ROWID;
       CREATE TABLE roster (id INTEGER PRIMARY KEY, roster BLOB);
       CREATE TABLE writers (name BLOB PRIMARY KEY, batch BLOB);)",
    R"(CREATE TABLE gaps (tenant BLOB, session BLOB, reach BLOB, gap BLOB,
                          PRIMARY KEY (tenant, session, reach)) WITHOUT ROWID;)",
};

/// The order in which logs give way: those that ended, oldest first, then the largest.
std::string rank_of(const pb::AuditHead& head) {
  return sortable(head.ended_unix_ms() > 0 ? head.ended_unix_ms() : ~head.bytes());
}

uint64_t last_in(const pb::AuditBlock& block) {
  return block.previous().sequence() + block.records_size();
}

}  // namespace

result<std::unique_ptr<log_file>> log_file::open(const std::string& path, std::string key,
                                                 const config& settings) {
  const std::string& url = settings.cluster.database;
  auto opened = url.empty() ? database::open(path, log_migrations)
                            : database::connect(url, "audit", log_migrations);
  if (!opened) return within(opened.error(), url.empty() ? path : "cluster.database");
  auto file = std::make_unique<log_file>(std::move(*opened), std::move(key), settings);
  if (const auto loaded = file->load_accounts(); !loaded) return within(loaded.error(), path);
  return file;
}

result<> log_file::copy_into_cluster(const std::string& path, const config& settings) {
  const auto from = SPACE_TRY(database::open(path, log_migrations));
  const auto to = SPACE_TRY(database::connect(settings.cluster.database, "audit", log_migrations));
  SPACE_TRY(to->run("TRUNCATE logs, blocks, gaps, accounts, roster"));  // Of an earlier attempt.
  const auto logs =
      SPACE_TRY(from->run("SELECT tenant, session, name, created, rank, head FROM logs"));
  for (auto log = logs.begin(); log != logs.end(); log += 6) {
    const auto blocks = SPACE_TRY(from->run(
        "SELECT first, block FROM blocks WHERE tenant = ? AND session = ?", {log[0], log[1]}));
    const auto gaps = SPACE_TRY(from->run(
        "SELECT reach, gap FROM gaps WHERE tenant = ? AND session = ?", {log[0], log[1]}));
    SPACE_TRY(to->change([&]() -> result<> {
      for (auto gap = gaps.begin(); gap != gaps.end(); gap += 2)
        SPACE_TRY(
            to->run("INSERT INTO gaps VALUES (?, ?, ?, ?)", {log[0], log[1], gap[0], gap[1]}));
      for (auto block = blocks.begin(); block != blocks.end(); block += 2)
        SPACE_TRY(to->run("INSERT INTO blocks VALUES (?, ?, ?, ?)",
                          {log[0], log[1], block[0], block[1]}));
      SPACE_TRY(to->run("INSERT INTO logs VALUES (?, ?, ?, ?, ?, ?)",
                        {log[0], log[1], log[2], log[3], log[4], log[5]}));
      return {};
    }));
  }
  const auto accounts = SPACE_TRY(from->run("SELECT tenant, account FROM accounts"));
  for (auto account = accounts.begin(); account != accounts.end(); account += 2)
    SPACE_TRY(to->run("INSERT INTO accounts VALUES (?, ?)", {account[0], account[1]}));
  for (const std::string& roster : SPACE_TRY(from->run("SELECT roster FROM roster")))
    SPACE_TRY(to->run("INSERT INTO roster VALUES (1, ?)", {roster}));
  return {};
}

log_file::log_file(std::unique_ptr<database> opened, std::string key, const config& settings)
    : database_(std::move(opened)),
      writer_(settings.node_name),
      batch_mark_(random_hex(16)),
      signer_(std::move(key)),
      node_limit_(settings.audit_size),
      log_limit_(log_limit(settings)) {}

// ---- Signed rows. One that is found wrong stays `tampered`, or writing it would clear it. ----

result<> log_file::load_accounts() {
  const auto rows = SPACE_TRY(database_->run("SELECT tenant, account FROM accounts"));
  accounts_.clear();
  uint64_t sum = 0;
  for (size_t at = 0; at < rows.size(); at += 2) {
    const std::string& tenant = rows[at];
    pb::AuditAccount& account = accounts_[tenant];
    if (!signer_.open(rows[at + 1], account) || account.tenant() != tenant) {
      account.Clear();
      account.set_tenant(tenant);
      account.set_tampered(true);
    }
    sum += account.bytes();
  }
  bytes_ = sum;
  return {};
}

/// With what other nodes have written.
result<> log_file::catch_up() { return database_->is_shared() ? load_accounts() : result<>(); }

result<pb::AuditRoster> log_file::load_roster() {
  pb::AuditRoster roster;
  const auto rows = SPACE_TRY(database_->run("SELECT roster FROM roster WHERE id = 1"));
  if (rows.empty() ? !accounts_.empty() : !signer_.open(rows.front(), roster))
    roster.set_tampered(true);
  return roster;
}

result<pb::AuditAccount*> log_file::account_to_change(const std::string& tenant) {
  const auto [place, is_first_change] = changed_.try_emplace(tenant);
  pb::AuditAccount& account = place->second;
  if (!is_first_change) return &account;
  if (const auto stored = accounts_.find(tenant); stored != accounts_.end())
    return &(account = stored->second);
  account.set_tenant(tenant);
  pb::AuditRoster roster = SPACE_TRY(load_roster());
  roster.set_accounts(roster.accounts() + 1);
  SPACE_TRY(
      database_->run("INSERT INTO roster VALUES (1, ?1) ON CONFLICT (id) DO UPDATE SET roster = ?1",
                     {signer_.sign(roster)}));
  return &account;
}

result<log_file::open_log> log_file::load(const log_id& id) {
  const auto& [tenant, session] = id;
  const auto rows = SPACE_TRY(
      database_->run("SELECT head FROM logs WHERE tenant = ? AND session = ?", {tenant, session}));
  open_log log;
  pb::AuditHead& head = log.head;
  if (!rows.empty()) {
    if (!signer_.open(rows.front(), head) || head.tenant() != tenant || head.session() != session)
      head.set_tampered(true);
    log.stored_mark = signer::mark_of(rows.front());
    log.stored_bytes = head.bytes();
  }
  head.set_tenant(tenant);
  head.set_session(session);
  return log;
}

result<> log_file::save(const open_log& log, bool remove) {
  const pb::AuditHead& head = log.head;
  const std::string row = signer_.sign(head);
  if (remove) {
    SPACE_TRY(database_->run("DELETE FROM logs WHERE tenant = ? AND session = ?",
                             {head.tenant(), head.session()}));
    SPACE_TRY(delete_rows(head));
  } else {
    SPACE_TRY(database_->run(
        "INSERT INTO logs VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (tenant, session) "
        "DO UPDATE SET name = ?3, rank = ?5, head = ?6",
        {head.tenant(), head.session(), head.name(), sortable(head.created_unix_ms()),
         rank_of(head), row}));
  }
  const auto count_in = [&](pb::AuditAccount& sums) {
    sums.set_logs(sums.logs() + (remove ? 0 : 1) - (log.stored_mark ? 1 : 0));
    sums.set_checksum(sums.checksum() + (remove ? 0 : signer::mark_of(row)) -
                      log.stored_mark.value_or(0));
  };
  if (changed_census_ && !changed_census_->is_whole &&
      changed_census_->counted.tenant() == head.tenant() &&
      head.session() <= changed_census_->reached) {
    count_in(changed_census_->counted);
  }
  pb::AuditAccount& account = *SPACE_TRY(account_to_change(head.tenant()));
  count_in(account);
  const uint64_t before = std::min(log.stored_bytes, account.bytes());
  const uint64_t after = remove ? 0 : std::min(head.bytes(), node_limit_);
  account.set_bytes(account.bytes() - before + after);
  changed_bytes_ += after - before;
  if (head.tampered()) account.set_tampered(true);
  if (!remove) return {};
  account.set_dropped_logs(account.dropped_logs() + 1);
  account.set_dropped_records(account.dropped_records() + head.last().sequence() +
                              head.lost_records());
  return {};
}

// ---- Reading ----

result<std::string> log_file::find(const std::string& tenant, std::string_view id_or_name) {
  const std::string wanted = lower_case(trim(id_or_name));
  const std::lock_guard lock(mutex_);
  for (const char* sql :
       {"SELECT session FROM logs WHERE tenant = ? AND session = ?",
        "SELECT session FROM logs WHERE tenant = ? AND name = ? AND length(name) > 0 "
        "ORDER BY created DESC LIMIT 1"}) {
    const auto found = SPACE_TRY(database_->run(sql, {tenant, wanted}));
    if (!found.empty()) return found.front();
  }
  const auto account = accounts_.find(tenant);
  const uint64_t dropped = account == accounts_.end() ? 0 : account->second.dropped_logs();
  return fail(code::NOT_FOUND, "session ", in_quotes(trim(id_or_name)), " not found",
              dropped == 0 ? ""
                           : concat("; the logs of ", dropped,
                                    " removed sessions were dropped to keep within audit.size"));
}

result<std::optional<pb::AuditBlock>> log_file::block_with(const pb::AuditHead& head,
                                                           uint64_t sequence) {
  const auto rows = SPACE_TRY(
      database_->run("SELECT block FROM blocks WHERE tenant = ? AND session = ? AND first <= ? "
                     "ORDER BY first DESC LIMIT 1",
                     {head.tenant(), head.session(), sortable(sequence)}));
  pb::AuditBlock block;
  if (rows.empty() || !block.ParseFromString(rows.front()) ||
      block.previous().sequence() >= sequence || last_in(block) < sequence) {
    return std::nullopt;
  }
  return block;
}

result<slice> log_file::slice_after(const log_id& id, uint64_t sequence) {
  constexpr size_t slice_bytes = 64 * kibibyte;
  return reading([&]() -> result<slice> {
    open_log log = SPACE_TRY(load(id));
    if (!log.stored_mark) return slice();
    if (is_at_gap(log.head, sequence)) return slice{log.head, log.head, {}};
    const auto next = SPACE_TRY(first_gap_reaching(log.head, sequence + 1));
    slice found{log.head, next.value_or(log_gap()), {}};
    const uint64_t end = (next ? next->early() : log.head.last()).sequence();
    for (size_t size = 0; size < slice_bytes && sequence < end && !is_at_gap(log.head, sequence);) {
      auto block = SPACE_TRY(block_with(log.head, sequence + 1));
      // One that ran into the gap would lead past the link that vouches for it.
      if (!block || (next && last_in(*block) > end)) break;
      sequence = last_in(*block);
      size += block->ByteSizeLong();
      found.blocks.push_back(std::move(*block));
    }
    return found;
  });
}

// ---- Verification ----

result<bool> log_file::matches_head(const log_id& id) {
  return reading([&]() -> result<bool> {
    const open_log log = SPACE_TRY(load(id));
    const pb::AuditHead& head = log.head;
    const auto blocks = SPACE_TRY(database_->run(
        "SELECT (SELECT count(*) FROM blocks WHERE tenant = ?1 AND session = ?2) FROM logs "
        "WHERE tenant = ?1 AND session = ?2 AND name = ?3 AND created = ?4 AND rank = ?5",
        {head.tenant(), head.session(), head.name(), sortable(head.created_unix_ms()),
         rank_of(head)}));
    return !log.stored_mark || (!blocks.empty() && to_number(blocks.front()) == head.blocks());
  });
}

result<log_file::roll> log_file::call_roll() {
  return reading([&]() -> result<roll> {
    SPACE_TRY(catch_up());
    const pb::AuditRoster roster = SPACE_TRY(load_roster());
    roll called{{}, !roster.tampered() && roster.accounts() == accounts_.size()};
    for (const auto& [tenant, account] : accounts_) called.tenants.push_back(tenant);
    for (std::string after;;) {
      const auto next = SPACE_TRY(database_->run(
          "SELECT tenant FROM logs WHERE tenant > ? ORDER BY tenant LIMIT 1", {after}));
      if (next.empty()) return called;
      after = next.front();
      if (!accounts_.contains(after)) called.tenants.push_back(after);
    }
  });
}

void log_file::begin_census(const std::string& tenant) {
  const std::lock_guard lock(mutex_);
  census_.emplace(census()).counted.set_tenant(tenant);
}

// Other nodes do not keep our count up to date, so in a cluster one step counts all.
result<log_file::census_step> log_file::continue_census() {
  return reading([&]() -> result<census_step> {
    if (!census_) return fail(code::INTERNAL, "no census has begun");
    if (census_->is_whole) return census_step{{}, census_->stated, census_->counted};
    SPACE_TRY(catch_up());
    pb::AuditAccount& counted = census_->counted;
    census_step step;
    for (database::rows heads; step.sessions.empty() || database_->is_shared();) {
      heads =
          SPACE_TRY(database_->run("SELECT session, head FROM logs WHERE tenant = ? AND session > "
                                   "? ORDER BY session LIMIT 128",
                                   {counted.tenant(), census_->reached}));
      census_->is_whole = heads.empty();
      if (heads.empty()) break;
      for (size_t at = 0; at < heads.size(); at += 2) {
        counted.set_logs(counted.logs() + 1);
        counted.set_checksum(counted.checksum() + signer::mark_of(heads[at + 1]));
        step.sessions.push_back(census_->reached = heads[at]);
      }
    }
    if (const auto stored = accounts_.find(counted.tenant()); stored != accounts_.end())
      step.stated = census_->stated = stored->second;
    step.counted = counted;
    return step;
  });
}

}  // namespace space::audit
