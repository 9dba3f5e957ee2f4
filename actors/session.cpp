#include "actors/session.hpp"

#include "runtime/egress/scope.hpp"
#include "runtime/node/log.hpp"
#include "runtime/node/routing.hpp"
#include "runtime/node/session_rules.hpp"

namespace space {
namespace {

constexpr const char* frozen_note = "frozen until there is room: the node is short of memory";

/// A command that is resumed is no new one.
session_event event_of(const pb::GuestRequest& request) {
  const bool acts = request.has_kill() || (request.has_exec() && !request.exec().was_started());
  return acts ? session_event::command : session_event::visit;
}

}  // namespace

session::session(interface::pointer self, services& shared, local_node node,
                 pb::SessionRecord record, const shared_fd& channel, const stream_peer& holder)
    : actor_state(self, shared, "session"),
      self_(self),
      node_(std::move(node)),
      record_(std::move(record)),
      network_(std::make_shared<egress::scope>(*host.egress, record_)) {
  follow(node_.address());
  if (*channel) {
    supervise_sandbox(std::move(*channel));
  } else if (record_.needs_files() || record_.wakes_on_arrival()) {
    detach(in_turn(arrive()));
  } else if (info().state() == pb::SUSPENDED && !record_.saved_processes().empty()) {
    detach(in_turn(stop_sandbox()));  // Its row is written before that.
  } else {
    detach(in_turn(adopt()));
  }
  holder ? hold(holder) : await_holder();
  watch_expiry();
}

session::interface::behavior_type session::behavior() {
  return {on_get_status(),
          on_stop_actor(),
          [this](const pb::InspectSession& request) {
            return respond(inspect(!request.without_usage()));
          },
          [this](const pb::RemoveSession&) { return serve(remove()); },
          [this](const pb::KeepSession& request) { return serve(keep(request.ttl_ms())); },
          [this](const pb::ChangeState& request) { return serve(change_state(request)); },
          [this](const pb::TakeSnapshot& request) { return serve(take_snapshot(request)); },
          [this](const pb::Rollback& request) { return serve(roll_back(request)); },
          [this](const pb::ChangeNetwork& request) { return serve(change_network(request)); },
          [this](const pb::HandOver& request) { return serve(hand_over(request.files_only())); },
          [this](pb::SessionCall& call, stream_end& client) {
            return respond(open(std::move(call), std::move(client)));
          },
          [this](hold_atom, const stream_peer& holder) { hold(holder); },
          [this](freeze_for_memory order) { detach(in_turn(freeze_for_node(order.frozen))); },
          [this](tick) { on_tick(); },
          [this](capture how) { return serve(snapshot_now(how)); }};
}

void session::describe(pb::ActorStatus& status) const {
  status.set_name(info().id());
  status.set_state(std::string(name_of(info().state())));
}

// ---- Its record ----

task<> session::save(pb::Session changed, std::string why) {
  session_changed news{record_, std::move(why)};
  *news.record.mutable_session() = std::move(changed);
  auto write = [&host = host, record = news.record] { return host.state.put(record); };
  SPACE_CO_CHECK(co_await run_on(host.store_thread, write));
  record_ = news.record;
  tell(node_, std::move(news));
  co_return {};
}

// Not flushed: after a power cut, every session is suspended whatever its row says.
task<> session::move_on(session_event event, std::string why) {
  SPACE_CO_TRY(next, state_after(info().state(), event));
  pb::Session changed = info();
  changed.set_state(next);
  changed.set_note(event == session_event::sandbox_lost ? why : "");
  last_active_ = std::chrono::steady_clock::now();
  co_return co_await save(changed, why);
}

task<pb::Session> session::inspect(bool with_usage) {
  if (!sandbox_) co_await turns_.take_turn();  // It may be about to find its sandbox gone.
  pb::Session shown = info();
  if (short_of_memory_) shown.set_note(frozen_note);
  if (!with_usage) co_return shown;
  pb::Usage& usage = *shown.mutable_usage() = backend_.measure(record_.sandbox());
  usage.set_peak_memory_bytes(backend_.peak_memory(record_.sandbox()));
  usage.set_oom_kills(backend_.oom_kills(record_.sandbox()));
  co_return shown;
}

task<pb::Session> session::change_state(pb::ChangeState request) {
  if (!pb::State_IsValid(request.state())) co_return fail(code::INVALID, "an unknown state");
  SPACE_CO_CHECK(co_await adopt());
  if (request.state() == info().state()) co_return info();
  if (request.state() == pb::SUSPENDED) {
    SPACE_CO_CHECK(co_await suspend_sandbox(request.files_only()));
  } else if (request.state() == pb::RUNNING && !sandbox_) {
    SPACE_CO_CHECK(co_await wake(request.files_only()));
  } else {
    SPACE_CO_CHECK(co_await set_paused(request.state() == pb::PAUSED));
  }
  co_return info();
}

// ---- Freezing ----

task<> session::set_frozen(bool frozen) {
  auto apply = [&backend = backend_, id = record_.sandbox(), frozen] {
    return backend.freeze(id, frozen);
  };
  co_return co_await run_on(requests_, apply);
}

task<> session::set_paused(bool paused) {
  const session_event event = paused ? session_event::pause : session_event::resume;
  SPACE_CO_CHECK(state_after(info().state(), event));
  SPACE_CO_CHECK(co_await set_frozen(paused || short_of_memory_));
  const result<> saved = co_await move_on(event, std::string());
  if (!saved) co_await set_frozen(should_be_frozen());
  co_return saved;
}

task<> session::freeze_for_node(bool frozen) {
  if (!sandbox_) co_return {};
  SPACE_CO_CHECK(co_await set_frozen(frozen || info().state() == pb::PAUSED));
  short_of_memory_ = frozen;
  log::warning(frozen ? "froze a session: the node is short of memory" : "thawed a session",
               {{"session", info().id()}});
  announce_freezing();
  co_return {};
}

void session::announce_freezing() {
  tell(sandbox_, standing_notice{short_of_memory_ ? frozen_note : ""});
}

// ---- Its sandbox ----

void session::supervise_sandbox(os::unique_fd channel) {
  sandbox_ = spawn_sandbox(host, interface(self_), record_, network_, std::move(channel));
  watch(sandbox_.address(), [this](const caf::error& reason) {
    sandbox_ = nullptr;
    detach(in_turn(recover_from(reason)));
  });
}

/// Its clients are told `why` their commands have ended. With INTERRUPTED, they resume them.
void session::dismiss_sandbox(const char* why, pb::Error::Code fate) {
  if (fate == code::SANDBOX_LOST) short_of_memory_ = false;
  if (!sandbox_) return;
  unwatch(sandbox_.address());
  self_->send_exit(sandbox_, to_caf({fate, why}));
  sandbox_ = nullptr;
}

task<> session::recover_from(caf::error reason) {
  if (sandbox_ || info().state() == pb::SUSPENDED) co_return {};  // An earlier turn has seen to it.
  const error cause = from_caf(reason);
  if (cause.code == code::SANDBOX_LOST) co_return co_await give_up_sandbox(cause.message);
  co_await pause_before_restart("sandbox", reason);
  co_return co_await adopt();
}

/// Finds the sandbox again that ran before this actor did.
task<> session::adopt() {
  if (record_.needs_files()) co_return co_await fetch_files();
  if (sandbox_ || info().state() == pb::SUSPENDED) co_return {};
  if (record_.is_waking()) {  // It was cut off, and can do that again.
    SPACE_CO_CHECK(co_await stop_sandbox());
    co_return co_await move_on(session_event::suspend, std::string());
  }
  auto connect = [&backend = backend_, id = record_.sandbox(), frozen = should_be_frozen()] {
    auto channel = backend.connect(id);
    if (channel) std::ignore = backend.freeze(id, frozen);
    return channel;
  };
  auto channel = co_await run_on(requests_, connect);
  if (!channel && channel.error().code == code::SANDBOX_LOST) {
    co_return co_await give_up_sandbox(channel.error().message);
  }
  if (!channel) co_return failure(channel.error());
  supervise_sandbox(std::move(*channel));
  announce_freezing();
  co_return {};
}

/// After `part_from_guest`. The clients resume their commands.
task<> session::rejoin_guest() {
  const count_in_sandbox with_clients{count_in_sandbox::commands};
  const auto commands = co_await ask<uint64_t>(sandbox_, with_clients);
  if (commands.value_or(0) > 0) clients_back_by_ = std::chrono::steady_clock::now() + 2s;
  dismiss_sandbox("a snapshot was taken", code::INTERRUPTED);
  co_return co_await adopt();
}

task<> session::stop_sandbox() {
  auto stop = [&backend = backend_, id = record_.sandbox()] { return backend.stop(id); };
  co_return co_await run_on(info().backend() == "native" ? host.snapshots : requests_, stop);
}

task<> session::give_up_sandbox(std::string why) {
  log::warning("a session lost its sandbox", {{"session", info().id()}, {"cause", why}});
  short_of_memory_ = false;
  SPACE_CO_CHECK(co_await stop_sandbox());
  record_.set_forgot_commands_unix_ms(unix_ms_now());
  const std::string note = why + ": its processes have ended, and its files are kept";
  co_return co_await move_on(session_event::sandbox_lost, note);
}

result<> session::check_backend() const {
  SPACE_TRY(host.backends.is_offered(info().backend()));
  return check_floor(info().backend(), floor_for(host.settings, record_.tenant(), true));
}

// The row goes first: recovery would not look for the sandbox of a suspended session. It names the
// saved processes until they run, and a backend restores those only with their snapshot's files.
task<> session::wake(bool files_only) {
  SPACE_CO_CHECK(check_backend());
  record_.clear_is_uploaded();
  record_.clear_wakes_on_arrival();
  record_.set_is_waking(true);
  if (files_only && !record_.saved_processes().empty())
    record_.set_forgot_commands_unix_ms(unix_ms_now());
  SPACE_CO_CHECK(co_await move_on(session_event::resume, std::string()));
  sandbox_plan plan = plan_sandbox(record_);
  if (!files_only) plan.processes_from = record_.saved_processes();
  plan.keeps_disk_limit = true;  // With its allowance for rolling snapshots.
  auto channel = co_await start_again(plan);
  if (channel) {
    record_.clear_is_waking();
    const std::string saved_in = std::exchange(*record_.mutable_saved_processes(), "");
    // The sandbox actor flushes it before it passes on any output.
    if (const result<> saved = co_await save(info(), std::string()); !saved) {
      record_.set_is_waking(true);
      record_.set_saved_processes(saved_in);
      channel = failure(saved.error());
      co_await stop_sandbox();
    }
  }
  if (channel) {
    supervise_sandbox(std::move(*channel));
    co_return {};
  }
  if (!plan.processes_from.empty())
    channel.error().message += "; `space resume --files-only` wakes it without its processes";
  co_await move_on(session_event::suspend, channel.error().message);
  co_return within(channel.error(), "wake the session");
}

task<os::unique_fd> session::start_again(sandbox_plan plan) {
  const bool is_quick = info().backend() == "native" && plan.processes_from.empty();
  auto start = [&backend = backend_, plan] { return backend.start(plan); };
  auto channel = co_await run_on(is_quick ? host.requests : host.slow_starts, start);
  if (channel || channel.error().message != files_are_gone) co_return channel;

  const pin_head ours{info().id()};
  SPACE_CO_TRY(head, co_await ask<pinned_snapshot>(node_, ours));
  if (!head.pin || backend_of(head.record.sandbox()) != info().backend()) co_return channel;
  plan.cloned_from = head.record.info().id();
  if (plan.processes_from != plan.cloned_from) plan.processes_from.clear();
  pb::Session noted = info();
  const std::chrono::milliseconds age(unix_ms_now() - head.record.info().created_unix_ms());
  noted.set_note(concat("its files were gone, so it went back to ", plan.cloned_from, ", taken ",
                        format_duration(age), " before"));
  SPACE_CO_CHECK(co_await save(noted, std::string()));
  auto start_from_head = [&backend = backend_, plan, head] { return backend.start(plan); };
  co_return co_await run_on(host.slow_starts, start_from_head);
}

task<stream_end> session::open(pb::SessionCall call, stream_end client) {
  pb::GuestRequest& request = *call.mutable_request();
  const int64_t first_sent_unix_ms =
      unix_ms_now() - static_cast<int64_t>(std::min(call.first_sent_ms_ago(), longest_ms));
  if (request.has_exec()) {
    SPACE_CO_CHECK(check_command(request.exec()));
    *request.mutable_exec()->mutable_session_defaults() = info().defaults();
    add_placeholders(*request.mutable_exec()->mutable_session_defaults());
  }
  {
    SPACE_CO_CHECK(check_lease(record_.epoch()));
    const auto turn = co_await turns_.take_turn();
    SPACE_CO_CHECK(check_lease(record_.epoch()));
    if (!record_.loss().empty()) {
      SPACE_CO_CHECK(co_await report_loss(request.exec().token()));
    }
    SPACE_CO_CHECK(co_await adopt());
    SPACE_CO_CHECK(state_after(info().state(), event_of(request)));
    last_active_ = std::chrono::steady_clock::now();
    if (info().state() == pb::PAUSED && !backend_.answers_while_frozen()) {
      SPACE_CO_CHECK(state_after(info().state(), session_event::command));
    }
    if (!sandbox_) {
      const std::string why_it_slept = info().note();
      SPACE_CO_CHECK(co_await wake(false));
      const std::string& note = info().note().empty() ? why_it_slept : info().note();
      pb::Event event;
      event.set_notice(concat("woke the session (", note, ')'));
      if (!note.empty()) tell(client.peer, event_frame(client.stream, event));
    }
    // An earlier guest may have run it. So it may be joined, but not started.
    if (request.has_exec() && call.first_sent_ms_ago() > 0 &&
        first_sent_unix_ms < record_.forgot_commands_unix_ms()) {
      request.mutable_exec()->set_was_started(true);
    }
  }
  co_return co_await ask<stream_end>(sandbox_, std::move(request), std::move(client));
}

local_session spawn_session(services& host, const local_node& node, pb::SessionRecord record,
                            os::unique_fd channel, stream_peer holder) {
  return spawn_actor<session>(node.home_system(), host, node, std::move(record),
                              std::make_shared<os::unique_fd>(std::move(channel)),
                              std::move(holder));
}

}  // namespace space
