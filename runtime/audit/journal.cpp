#include "runtime/audit/journal.hpp"

#include <condition_variable>
#include <thread>

#include "runtime/audit/backlog.hpp"
#include "runtime/audit/records.hpp"
#include "runtime/audit/refusal_allowance.hpp"
#include "runtime/audit/verifier.hpp"
#include "runtime/node/log.hpp"

namespace space::audit {
namespace {

using clock = std::chrono::steady_clock;

constexpr auto commit_delay = std::chrono::milliseconds(10);
constexpr auto flush_delay = std::chrono::seconds(1);
constexpr auto retry_delay = std::chrono::milliseconds(500);

}  // namespace

struct journal::state {
  explicit state(uint64_t log_bytes) : refusals(log_bytes) {}

  /// Under the mutex.
  bool queue(log_id id, const pb::AuditRecord& record, std::string encoded) {
    const bool is_kept = waiting.add(std::move(id), record, std::move(encoded));
    if (waiting.is_nearly_full()) room = false;
    ++added;
    if (!is_kept) ++lost;
    return is_kept;
  }

  void write_until_stopped() {
    ::pthread_setname_np(::pthread_self(), "audit");
    std::unique_lock lock(mutex);
    constexpr steady_time never = steady_time::max();
    steady_time flush_due = never;
    const auto has_work = [this] { return taken < added || stopping || problem; };
    for (bool is_last = false; !is_last;) {
      if (flush_due != never) {
        wake.wait_until(lock, flush_due, has_work);
      } else {
        wake.wait(lock, has_work);
      }
      if (has_work()) {
        wake.wait_for(lock, problem ? retry_delay : commit_delay,
                      [this] { return stopping || (is_awaited && !problem); });
        is_last = stopping;
        if (problem) commit(lock);  // What failed comes first.
        if (!problem && taken < added) commit(lock);
        flush_due = std::min(flush_due, clock::now() + flush_delay);
      }
      if (!is_last && clock::now() < flush_due) continue;
      flush_due = never;
      lock.unlock();
      if (const auto flushed = file->flush(); !flushed)
        log::error("cannot flush the audit log", {{"cause", flushed.error().message}});
      lock.lock();
    }
    if (problem) log::error("audit records are lost", {{"cause", problem->message}});
    has_stopped = true;
    progress.notify_all();
  }

  void commit(std::unique_lock<std::mutex>& lock) {
    if (!problem) {
      writing = std::exchange(waiting, {});
      taken = added;
      is_awaited = false;
    }
    lock.unlock();
    const result<uint64_t> pushed_out = file->append(writing.additions());
    lock.lock();
    std::vector<callback> to_call;
    backlog done;  // Freed without the lock.
    const bool has_changed = pushed_out.has_value() == problem.has_value();
    if (pushed_out) {
      problem.reset();
      dropped += *pushed_out;
      written = taken;
      done = std::exchange(writing, {});
      for (const auto& [id, more] : done.additions()) {
        for (auto [each, end] = watchers.equal_range(id.second); each != end; ++each)
          to_call.push_back(each->second);
      }
    } else {
      problem = pushed_out.error();
    }
    // Through an outage they wait here, and the lease stalls sandboxes before there are too many.
    room = (!problem || is_outage(*problem)) && !waiting.is_nearly_full();
    lock.unlock();
    progress.notify_all();
    if (has_changed && pushed_out) log::info("the audit log is being written again");
    if (has_changed && !pushed_out)
      log::error("cannot write the audit log", {{"cause", pushed_out.error().message}});
    for (const callback& on_growth : to_call) on_growth();
    done = {};
    lock.lock();
  }

  /// Waits for what was added so far, of one log or of all. Fails if some of it cannot be written.
  result<> settle(const std::optional<log_id>& id = {}) {
    std::unique_lock lock(mutex);
    if (id && !waiting.additions().contains(*id) && !writing.additions().contains(*id)) return {};
    const uint64_t wanted = added;
    if (taken < wanted) is_awaited = true;
    wake.notify_one();
    progress.wait(lock, [&] { return written >= wanted || problem || has_stopped; });
    if (written >= wanted || !problem) return {};
    return within(*problem, "the newest audit records cannot be written yet");
  }

  std::unique_ptr<log_file> file;
  std::thread writer;
  std::optional<workers> readers;
  std::mutex verifying;
  std::atomic<bool> room = true;
  std::atomic<bool> cancelled = false;
  std::atomic<uint64_t> dropped = 0;
  std::atomic<uint64_t> lost = 0;

  std::mutex mutex;  // For all below.
  std::condition_variable wake;
  std::condition_variable progress;
  refusal_allowance refusals;
  backlog waiting;
  backlog writing;
  std::atomic<uint64_t> added = 0;  // Records so far, as are the next two.
  uint64_t taken = 0;
  uint64_t written = 0;
  std::optional<error> problem;  // Why `writing` is still there.
  bool is_awaited = false;
  bool stopping = false;
  bool has_stopped = false;
  std::multimap<std::string, callback> watchers;
};

result<std::unique_ptr<journal>> journal::open(const std::string& folder,
                                               const secrets::sealer& sealer,
                                               const config& settings) {
  auto opened = std::make_unique<state>(log_file::log_limit(settings));
  opened->file = SPACE_TRY(log_file::open(folder + "/audit.db", sealer.derive("audit"), settings));
  return std::unique_ptr<journal>(new journal(std::move(opened)));
}

journal::journal(std::unique_ptr<state> opened) : state_(std::move(opened)) {}

journal::~journal() { finish(); }

void journal::start(metrics& shown) {
  state& kept = *state_;
  kept.readers.emplace(3);
  kept.writer = std::thread([&kept] { kept.write_until_stopped(); });
  shown.show({"space_audit_records_total", "Records given to the audit log.", {}, [&kept] {
                return kept.added.load();
              }});
  for (const auto& [cause, count] : {std::pair("size", &kept.dropped), {"lost", &kept.lost}}) {
    shown.show({"space_audit_dropped_total",
                "Audit records that gave way to a size limit, or could not be written.",
                {{"cause", cause}},
                [count = count] { return count->load(); }});
  }
  shown.show({"space_audit_bytes", "What counts against audit.size.", {}, [&kept] {
                return kept.file->bytes();
              }});
}

void journal::finish() {
  if (!state_->writer.joinable()) return;
  state_->cancelled = true;
  readers().finish();
  {
    const std::lock_guard lock(state_->mutex);
    state_->stopping = true;
  }
  state_->wake.notify_one();
  state_->writer.join();
}

bool journal::add(const std::string& tenant, const std::string& session, pb::AuditRecord record) {
  record.clear_sequence();
  record.set_unix_ms(unix_ms_now());
  std::string encoded = encode(record);
  log_id id(tenant, session);
  std::unique_lock lock(state_->mutex);
  const bool is_first = state_->added == state_->taken;
  const refusal_allowance::ruling ruled = state_->refusals.judge(session, record, encoded.size());
  if (ruled.gap > 0) {
    const pb::AuditRecord gap = gap_record(pb::AuditGap::LOST, ruled.gap, record.unix_ms());
    state_->queue(id, gap, gap.SerializeAsString());
  }
  if (!ruled.is_kept) ++state_->lost;
  const bool is_kept = ruled.is_kept && state_->queue(std::move(id), record, std::move(encoded));
  lock.unlock();
  if (is_first && (ruled.is_kept || ruled.gap > 0)) state_->wake.notify_one();
  return is_kept;
}

bool journal::has_room() const { return state_->room; }

std::shared_ptr<void> journal::watch(const std::string& session, callback on_growth) {
  state& kept = *state_;
  const std::lock_guard lock(kept.mutex);
  return {nullptr, [&kept, place = kept.watchers.emplace(session, std::move(on_growth))](void*) {
            const std::lock_guard leaving(kept.mutex);
            kept.watchers.erase(place);
          }};
}

workers& journal::readers() { return state_->readers.value(); }  // NOLINT(*optional*)

result<> journal::settle(const std::string& tenant, const std::string& session) {
  return state_->settle(log_id(tenant, session));
}

result<std::string> journal::find(const std::string& tenant, std::string_view id_or_name) {
  const result<> settled = state_->settle();
  auto found = state_->file->find(tenant, id_or_name);
  if (!found && !settled) found.error().message += "; " + settled.error().message;
  return found;
}

result<page> journal::read(const std::string& tenant, const std::string& session,
                           uint64_t after_sequence) {
  const slice part = SPACE_TRY(state_->file->slice_after({tenant, session}, after_sequence));
  if (!part.head && after_sequence == 0) return page();
  if (!part.head) return fail(code::NOT_FOUND, "the log was dropped to keep within audit.size");
  const pb::AuditHead& head = *part.head;
  page found{"", after_sequence, head.last().sequence(), head.ended_unix_ms() > 0};
  if (is_at_gap(part.gap, after_sequence)) {
    found.last_sequence = part.gap.dropped().sequence();
    const auto gap = gap_record(pb::AuditGap::DROPPED, found.last_sequence - after_sequence, 0);
    append_for_reader(found.records, numbered(found.last_sequence, gap.SerializeAsString()),
                      part.gap.dropped().hash());
  }
  for (const pb::AuditBlock& block : part.blocks) {
    pb::AuditLink link = block.previous();
    for (const std::string& record : block.records()) {
      step_over(link, record);
      if (link.sequence() > after_sequence) append_for_reader(found.records, record, link.hash());
    }
    found.last_sequence = link.sequence();
  }
  if (!found.records.empty() || after_sequence >= found.end_sequence) return found;
  return fail(code::INTERNAL, "record ", after_sequence + 1,
              " of the audit log is missing; see `space audit verify`");
}

result<pb::AuditReport> journal::verify(const std::string& tenant, const std::string& session) {
  std::ignore = state_->settle();
  const std::lock_guard one_at_a_time(state_->verifying);
  return verify_logs(*state_->file, {tenant, session}, state_->cancelled);
}

}  // namespace space::audit
