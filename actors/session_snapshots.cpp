// A session's snapshots: those that are asked for, suspension, rollback, and the rolling ones.
#include "actors/session.hpp"
#include "messages/ids.hpp"
#include "runtime/node/probes.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/node/starter.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

constexpr size_t max_token_bytes = 64;
constexpr int remembered_rollbacks = 8;

pb::Snapshot shown(const pinned_snapshot& taken) {
  pb::Snapshot info = taken.record.info();
  info.clear_settings();
  return info;
}

}  // namespace

task<pb::Activity> session::find_activity() {
  auto look = [&backend = backend_, id = record_.sandbox()] { return backend.find_activity(id); };
  co_return co_await run_on(requests_, look);
}

task<> session::check_can_save() {
  auto probe = [&host = host, backend = info().backend()] {
    return host.probes->saves_processes(backend);
  };
  co_return co_await run_on(host.snapshots, probe);
}

task<bool> session::has_more_than_files() {
  SPACE_CO_TRY(activity, co_await find_activity());
  if (activity.has_processes() || activity.has_shared_memory()) co_return true;
  if (should_be_frozen() && !backend_.answers_while_frozen()) co_return true;  // It may have.
  const count_in_sandbox with_logs{count_in_sandbox::remembered};
  SPACE_CO_TRY(commands, co_await ask<uint64_t>(sandbox_, with_logs));
  co_return commands > 0;
}

task<bool> session::check_processes(bool files_only, const char* fate) {
  SPACE_CO_CHECK(co_await adopt());
  if (!sandbox_) co_return false;
  // A command that is just starting has a client, but no process yet.
  const count_in_sandbox with_clients{count_in_sandbox::commands};
  SPACE_CO_TRY(commands, co_await ask<uint64_t>(sandbox_, with_clients));
  SPACE_CO_TRY(activity, co_await find_activity());
  const bool awaits_clients = std::chrono::steady_clock::now() < clients_back_by_ && !files_only;
  const bool busy = commands > 0 || activity.has_processes() || awaits_clients;
  if (!busy || files_only) co_return busy;
  const result<> can_save = co_await check_can_save();
  if (can_save) co_return true;
  co_return fail(code::WRONG_STATE, "the session has running processes, which ", fate, " (",
                 can_save.error().message,
                 "); give --files-only to accept that, or end them first (see `space ps`)");
}

snapshot_mode session::files_mode(bool busy) const {
  return busy && !should_be_frozen() ? snapshot_mode::files_while_frozen : snapshot_mode::files;
}

task<pinned_snapshot> session::run_snapshot_job(pb::Snapshot::Kind kind, snapshot_mode mode,
                                                bool files_only, std::string token) {
  const pin_head ours{info().id()};
  SPACE_CO_TRY(head, co_await ask<pinned_snapshot>(node_, ours));
  pb::SnapshotRecord draft;
  draft.set_tenant(record_.tenant());
  draft.set_sandbox(record_.sandbox());
  draft.set_token(token.substr(0, max_token_bytes));
  pb::Snapshot& snapshot = *draft.mutable_info();
  snapshot.set_id(concat(snapshot_prefix, random_hex(session_id_digits)));
  snapshot.set_session(info().id());
  snapshot.set_parent(head.record.info().id());
  snapshot.set_kind(kind);
  snapshot.set_created_unix_ms(unix_ms_now());
  *snapshot.mutable_settings() = info();
  const snapshot_plan plan{snapshot.id(), mode, files_only ? "" : record_.saved_processes()};
  snapshot.set_has_processes(saves_processes(mode) || !plan.processes_of.empty());
  if (saves_processes(mode)) {
    SPACE_CO_CHECK(co_await ask<pb::Done>(sandbox_, part_from_guest()));
  }

  snapshot_job_ = spawn_snapshot_job(host, interface(self_), node_, std::move(draft), plan);
  auto taken = co_await ask<pinned_snapshot>(snapshot_job_, await_snapshot());
  snapshot_job_ = nullptr;
  if (mode == snapshot_mode::processes) co_await rejoin_guest();
  if (taken && host.cluster && kind == pb::Snapshot::ROLLING) {
    upload_is_due_ = true;
    detach(upload_head());
  } else if (taken && host.cluster) {
    taken = co_await share(*taken);
  }
  if (mode == snapshot_mode::processes_and_halt && !taken) co_await rejoin_guest();
  if (taken) co_return taken;
  // If the job was killed, the launcher may still have the sandbox frozen for it.
  if (sandbox_) co_await set_frozen(should_be_frozen());
  const bool was_killed = taken.error().code == code::INTERRUPTED;
  co_return fail(was_killed ? code::INTERNAL : taken.error().code,
                 "cannot take a snapshot: ", taken.error().message);
}

task<pb::FileSurvey> session::survey(const pinned_snapshot& head) {
  auto look = [&backend = backend_, id = record_.sandbox(),
               generation = head.record.facts().generation()] {
    return backend.survey(id, generation);
  };
  co_return co_await run_on(host.snapshots, look);
}

/// A rolling one is taken only if the last no longer shows the files as they are.
task<pinned_snapshot> session::snapshot_now(capture how) {
  if (record_.needs_files()) {
    SPACE_CO_CHECK(co_await fetch_files());
  }
  if (!how.token.empty()) {
    const pin_head repeated{info().id(), how.token.substr(0, max_token_bytes)};
    SPACE_CO_TRY(earlier, co_await ask<pinned_snapshot>(node_, repeated));
    if (earlier.pin && !earlier.record.removed()) co_return co_await share(earlier);
  }
  SPACE_CO_CHECK(co_await report_loss(how.token));
  if (how.kind == pb::Snapshot::ROLLING) {
    const pin_head ours{info().id()};
    SPACE_CO_TRY(head, co_await ask<pinned_snapshot>(node_, ours));
    SPACE_CO_TRY(files, co_await survey(head));
    if (!files.changed() && head.record.facts().generation() > 0 && !head.record.removed())
      co_return head;
    co_return co_await roll(files);
  }
  SPACE_CO_TRY(busy, co_await check_processes(how.files_only, "a snapshot cannot hold"));
  const snapshot_mode mode = busy && !how.files_only ? snapshot_mode::processes : files_mode(busy);
  co_return co_await run_snapshot_job(how.kind, mode, how.files_only, how.token);
}

task<pinned_snapshot> session::roll(const pb::FileSurvey& files) {
  SPACE_CO_TRY(busy, co_await check_processes(true, ""));
  SPACE_CO_TRY(taken, co_await run_snapshot_job(pb::Snapshot::ROLLING, files_mode(busy), true,
                                                std::string()));
  if (files.snapshots_count()) {
    SPACE_CO_CHECK(co_await allow_extra_disk(
        std::min(taken.record.facts().disk_bytes(), info().limits().disk_bytes())));
  }
  co_return taken;
}

task<pb::Snapshot> session::take_snapshot(pb::TakeSnapshot request) {
  if (request.kind() != pb::Snapshot::USER && request.kind() != pb::Snapshot::START &&
      (request.kind() != pb::Snapshot::BRANCH || !host.cluster)) {
    co_return fail(code::INVALID, "only the node takes snapshots of that kind");
  }
  const capture how{request.kind(), request.files_only() || request.kind() == pb::Snapshot::START,
                    request.token()};
  SPACE_CO_TRY(taken, co_await snapshot_now(how));
  if (request.kind() == pb::Snapshot::START) {
    pb::Session changed = info();
    changed.set_start_snapshot(taken.record.info().id());
    SPACE_CO_CHECK(co_await save(changed, std::string()));
    host.flush_store_soon();
  }
  co_return shown(taken);
}

task<> session::suspend_sandbox(bool files_only) {
  SPACE_CO_TRY(busy, co_await check_processes(files_only, "suspending it would end"));
  if (!busy && !files_only && sandbox_) {
    SPACE_CO_TRY(has_more, co_await has_more_than_files());
    if (has_more) {
      const result<> can_save = co_await check_can_save();
      busy = can_save.has_value();
    }
  }
  if (busy) {
    SPACE_CO_CHECK(co_await set_frozen(true));
  }
  co_return co_await suspend_as(
      busy && !files_only ? snapshot_mode::processes_and_halt : snapshot_mode::files,
      std::string());
}

// The volume stays beside its snapshot. They share all their data, and waking needs no commit.
task<> session::suspend_as(snapshot_mode mode, std::string why, pb::Error::Code fate) {
  SPACE_CO_TRY(taken, co_await run_snapshot_job(pb::Snapshot::SUSPEND, mode, true, std::string()));
  record_.set_is_uploaded(host.cluster != nullptr);
  if (!saves_processes(mode)) {
    dismiss_sandbox("the session was suspended");
    SPACE_CO_CHECK(co_await stop_sandbox());
    record_.set_forgot_commands_unix_ms(unix_ms_now());
    co_return co_await move_on(session_event::suspend, why);
  }
  // The processes end only once the row says where they are.
  record_.set_saved_processes(taken.record.info().id());
  if (const result<> saved = co_await move_on(session_event::suspend, why); !saved) {
    record_.clear_saved_processes();
    record_.clear_is_uploaded();
    co_await rejoin_guest();
    co_return saved;
  }
  dismiss_sandbox("the session was suspended", fate);
  short_of_memory_ = false;
  auto flush = [&host = host] { return host.state.flush(); };
  const result<> flushed = co_await run_on(host.flushes, flush);
  SPACE_CO_CHECK(co_await stop_sandbox());
  co_return flushed;
}

task<pb::Snapshot> session::roll_back(pb::Rollback request) {
  for (const pb::DoneRollback& done : record_.rollbacks()) {
    if (done.token() == request.token().substr(0, max_token_bytes)) co_return done.replaced();
  }
  SPACE_CO_CHECK(check_backend());
  const pin_snapshot wanted{record_.tenant(), request.snapshot()};
  SPACE_CO_TRY(target, co_await ask<pinned_snapshot>(node_, wanted));
  if (target.record.info().settings().template_digest() != info().template_digest()) {
    co_return fail(code::INVALID, target.record.info().id(),
                   " has another template; branch from it instead");
  }
  if (target.record.info().settings().backend() != info().backend())
    co_return fail(code::INVALID, target.record.info().id(),
                   " has another backend; branch from it instead");
  SPACE_CO_TRY(busy, co_await check_processes(request.files_only(), "a rollback would end"));
  if (busy) {
    SPACE_CO_CHECK(co_await set_frozen(true));
  }
  const snapshot_mode mode =
      busy && !request.files_only() ? snapshot_mode::processes_and_halt : snapshot_mode::files;
  const auto replaced = co_await replace_files(target, mode, request);
  if (!replaced && busy) {
    if (!request.files_only()) co_await rejoin_guest();
    co_await set_frozen(should_be_frozen());
  }
  co_return replaced;
}

// The new sandbox is made beside the old, and one row switches between them.
task<pb::Snapshot> session::replace_files(const pinned_snapshot& target, snapshot_mode mode,
                                          const pb::Rollback& request) {
  const bool files_only = request.files_only();
  if (!request.token().empty()) {
    const pin_head cut_short{info().id(), request.token().substr(0, max_token_bytes)};
    SPACE_CO_TRY(earlier, co_await ask<pinned_snapshot>(node_, cut_short));
    pb::RemoveSnapshot outdated;  // By what the session has done since that attempt.
    outdated.set_snapshot(earlier.record.info().id());
    if (earlier.pin) co_await ask<pb::Done>(node_, record_.tenant(), outdated);
  }
  shared_sandbox warm;
  if (files_only || !target.record.info().has_processes()) {
    const claim_warm wanted{info(), target.record.info()};
    SPACE_CO_TRY(claimed, co_await ask<shared_sandbox>(node_, wanted));
    warm = claimed;
  }
  auto start = [&host = host, target, files_only, plan = plan_sandbox(record_), warm] {
    return host.starter->from_snapshot(backend_of(plan.id), target.record, files_only, plan, warm);
  };
  auto starting = begin(run_on(host.snapshots, start));
  SPACE_CO_TRY(replaced, co_await run_snapshot_job(pb::Snapshot::REPLACED, mode, files_only,
                                                   request.token()));
  SPACE_CO_TRY(fresh, co_await starting);

  session_changed news{record_, ""};
  news.record.set_sandbox(fresh->id);
  news.record.clear_saved_processes();
  news.record.clear_is_uploaded();
  news.record.clear_is_waking();
  news.record.set_forgot_commands_unix_ms(unix_ms_now());
  if (!request.token().empty()) {
    auto& done = *news.record.mutable_rollbacks();
    if (done.size() == remembered_rollbacks) done.erase(done.begin());
    done.Add()->set_token(request.token().substr(0, max_token_bytes));
    *done.rbegin()->mutable_replaced() = shown(replaced);
  }
  news.record.set_origin(target.record.info().id());
  SPACE_CO_TRY(next, state_after(info().state(), session_event::roll_back));
  news.record.mutable_session()->set_state(next);
  news.record.mutable_session()->clear_note();
  auto commit = [&host = host, fresh, record = news.record, old = record_.sandbox()]() -> result<> {
    SPACE_TRY(host.state.put(record));
    fresh->ownership.keep();
    // Only once no power cut can bring the old row back.
    host.run_chore(host.flushes, "cannot flush the store", [&host, old]() -> result<> {
      SPACE_TRY(host.state.flush());
      host.destroy_soon(old);
      return {};
    });
    return {};
  };
  SPACE_CO_CHECK(co_await run_on(host.store_thread, commit));
  dismiss_sandbox("the session was rolled back");
  record_ = news.record;
  tell(node_, std::move(news));
  supervise_sandbox(std::move(fresh->channel));
  last_active_ = std::chrono::steady_clock::now();
  co_return shown(replaced);
}

// ---- By the clock ----

void session::on_tick() {
  if (upload_is_due_) detach(upload_head());
  if (!sandbox_ || !turns_.is_free() || !rolls_.is_free() || info().lifetime() == pb::WITH_CLIENT)
    return;
  const config& settings = host.settings;
  const steady_time now = std::chrono::steady_clock::now();
  // Files cannot change without the CPU, which is far cheaper to ask about.
  const uint64_t cpu_us = backend_.cpu_time_us(record_.sandbox());
  if (std::exchange(cpu_seen_us_, cpu_us) != cpu_us) {
    may_have_changed_ = true;
    last_active_ = now;
  }
  if (may_have_changed_ && settings.snapshot_interval > 0ms && now >= next_roll_) {
    may_have_changed_ = false;
    next_roll_ = now + settings.snapshot_interval * 9 / 10;  // Ticks jitter.
    detach(take_rolling_snapshot());
  } else if (settings.idle_time > 0ms && now - last_active_ >= settings.idle_time) {
    detach(in_turn(suspend_if_idle()));
  }
}

// A native survey waits for what other sessions have written, so commands do not wait for it. Other
// backends take one request at a time: asking a machine would resume it in the middle of a save.
task<> session::take_rolling_snapshot() {
  const auto rolling = co_await rolls_.take_turn();
  const pin_head ours{info().id()};
  const std::string surveyed = record_.sandbox();
  SPACE_CO_TRY(before, co_await ask<pinned_snapshot>(node_, ours));
  result<pb::FileSurvey> files = fail(code::INTERNAL, "not surveyed yet");
  if (info().backend() == "native") files = co_await survey(before);
  before.pin = nullptr;

  const auto turn = co_await turns_.take_turn();
  if (host.cluster) co_await await_lease(record_.epoch());
  if (!sandbox_ || record_.sandbox() != surveyed) co_return {};
  SPACE_CO_TRY(head, co_await ask<pinned_snapshot>(node_, ours));
  if (!files || head.record.info().id() != before.record.info().id()) files = co_await survey(head);
  head.pin = nullptr;
  SPACE_CO_CHECK(files);
  co_return co_await roll_or_make_room(*files);
}

// Rolling snapshots must not use up the session's disk limit. So where the backend counts them, the
// limit is raised by what they may hold, and they go once the count is above the session's own.
task<> session::roll_or_make_room(pb::FileSurvey files) {
  if (files.snapshots_count() && files.disk_bytes() > disk_allowance()) {
    const drop_rolling_snapshots all{info().id()};
    SPACE_CO_TRY(dropped, co_await ask<uint64_t>(node_, all));
    may_have_changed_ = dropped > 0;  // Their space takes a while to come back.
    if (dropped > 0) co_return {};
    co_return co_await allow_extra_disk(0);
  }
  if (!files.changed()) co_return {};
  constexpr int pause_for_each_moment =
      20;  // Where they are slow, they take a twentieth of the time.
  const steady_time began = std::chrono::steady_clock::now();
  const auto rolled = co_await roll(files);
  if (info().backend() != "native")
    next_roll_ = std::max(
        next_roll_, began + pause_for_each_moment * (std::chrono::steady_clock::now() - began));
  if (!rolled) co_return failure(rolled.error());
  co_return {};
}

/// A machine's snapshots are outside its limit, and its volume holds its saved memory too.
uint64_t session::disk_allowance() const {
  const pb::Limits& limits = info().limits();
  if (!has_own_kernel(info().backend())) return limits.disk_bytes();
  return 2 * (limits.disk_bytes() + limits.memory_bytes()) + gibibyte;
}

task<> session::allow_extra_disk(uint64_t bytes) {
  if (!sandbox_ || has_own_kernel(info().backend())) co_return {};
  pb::Limits limits = info().limits();
  limits.set_disk_bytes(limits.disk_bytes() + bytes);
  auto apply = [&backend = backend_, id = record_.sandbox(), limits] {
    return backend.set_limits(id, limits);
  };
  co_return co_await run_on(requests_, apply);
}

/// Only if that loses nothing.
task<> session::suspend_if_idle() {
  if (!sandbox_ || holder_ || info().state() != pb::RUNNING) co_return {};
  last_active_ = std::chrono::steady_clock::now();  // If it is not, ask again only after as long.
  const count_in_sandbox users{count_in_sandbox::users};
  SPACE_CO_TRY(in_use, co_await ask<uint64_t>(sandbox_, users));
  if (in_use > 0) co_return {};
  SPACE_CO_TRY(has_more, co_await has_more_than_files());
  const std::string why = "idle for " + format_duration(host.settings.idle_time);
  if (!has_more) co_return co_await suspend_as(snapshot_mode::files, why);
  if (!co_await check_can_save()) co_return {};
  SPACE_CO_CHECK(co_await set_frozen(true));
  co_return co_await suspend_as(snapshot_mode::processes_and_halt, why);
}

}  // namespace space
