// A session actor decides when its session has a sandbox, and how long the session lives.
#include "actors/local_interfaces.hpp"
#include "runtime/node/log.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/node/session_states.hpp"

namespace space {
namespace {

constexpr auto holder_patience = 60s;  // Longer than a client keeps trying to reconnect.
constexpr std::chrono::milliseconds linger_time = 24h;

class session : public actor_state {
 public:
  using interface = local_session;

  session(interface::pointer self, services& shared, local_node node, pb::SessionRecord record,
          const shared_fd& channel, const stream_peer& holder)
      : actor_state(self, shared, "session"),
        self_(self),
        node_(std::move(node)),
        record_(std::move(record)) {
    follow(node_.address());
    if (*channel) {
      supervise_sandbox(std::move(*channel));
    } else {
      detach(in_turn(adopt()));
    }
    holder ? hold(holder) : await_holder();
    watch_expiry();
  }

  interface::behavior_type behavior() {
    return {on_get_status(),
            on_stop_actor(),
            [this](const pb::InspectSession&) { return respond(in_turn(inspect())); },
            [this](const pb::RemoveSession&) { return respond(in_turn(remove("it was removed"))); },
            [this](const pb::KeepSession&) { return respond(in_turn(keep())); },
            [this](pb::GuestRequest& request, stream_end& client) {
              return respond(open(std::move(request), std::move(client)));
            },
            [this](hold_atom, const stream_peer& holder) { hold(holder); },
            [this](freeze_for_memory order) { detach(in_turn(freeze(order.frozen))); }};
  }

 private:
  const pb::Session& info() const { return record_.session(); }

  void describe(pb::ActorStatus& status) const override {
    status.set_name(info().id());
    status.set_state(std::string(name_of(info().state())));
  }

  std::vector<supervised_actor> children() const override { return {sandbox_}; }

  /// One change of the session at a time.
  template <class T>
  task<T> in_turn(task<T> step) {
    const auto turn = co_await turns_.take_turn();
    co_return co_await step;
  }

  task<> save(pb::Session changed) {
    *record_.mutable_session() = std::move(changed);
    session_changed news{record_};
    tell(node_, std::move(news));
    auto write = [&host = host, record = record_] { return host.state.put(record); };
    SPACE_CO_CHECK(co_await run_on(host.store_thread, write));
    host.flush_store_soon();
    co_return {};
  }

  task<> move_on(session_event event, std::string note) {
    SPACE_CO_TRY(next, state_after(info().state(), event));
    pb::Session changed = info();
    changed.set_state(next);
    changed.set_note(note);
    co_return co_await save(changed);
  }

  // ---- Its sandbox ----

  void supervise_sandbox(os::unique_fd channel) {
    sandbox_ = spawn_sandbox(host, interface(self_), record_.sandbox(),
                             info().limits().memory_bytes(), std::move(channel));
    watch(sandbox_.address(), [this](const caf::error& reason) {
      sandbox_ = nullptr;
      detach(in_turn(recover_from(reason)));
    });
  }

  task<> recover_from(caf::error reason) {
    if (sandbox_) co_return {};  // A command came first, and has seen to it.
    const error cause = from_caf(reason);
    if (cause.code == code::SANDBOX_LOST) co_return co_await give_up_sandbox(cause.message);
    co_await pause_before_restart("sandbox", reason);
    co_return co_await adopt();
  }

  /// Finds the sandbox again that ran before this actor did.
  task<> adopt() {
    if (sandbox_ || info().state() == pb::SUSPENDED) co_return {};
    auto connect = [&host = host, id = record_.sandbox(), frozen = !memory_note_.empty()] {
      auto channel = host.sandboxes.connect(id);
      if (channel) std::ignore = host.sandboxes.freeze(id, frozen);
      return channel;
    };
    auto channel = co_await run_on(host.requests, connect);
    if (!channel && channel.error().code == code::SANDBOX_LOST) {
      co_return co_await give_up_sandbox(channel.error().message);
    }
    if (!channel) co_return failure(channel.error());
    supervise_sandbox(std::move(*channel));
    announce_memory_note();
    co_return {};
  }

  task<> give_up_sandbox(std::string why) {
    log::warning("a session lost its sandbox", {{"session", info().id()}, {"cause", why}});
    memory_note_.clear();
    auto stop = [&host = host, id = record_.sandbox()] { return host.sandboxes.stop(id); };
    SPACE_CO_CHECK(co_await run_on(host.requests, stop));
    const std::string note = why + ": its processes have ended, and its files are kept";
    co_return co_await move_on(session_event::sandbox_lost, note);
  }

  task<> wake() {
    SPACE_CO_CHECK(co_await adopt());
    if (sandbox_) co_return {};
    const sandbox_plan plan{record_.sandbox(), info().template_digest(), info().limits(),
                            info().lifetime() != pb::WITH_CLIENT, true};
    auto start = [&host = host, plan] { return host.sandboxes.start(plan); };
    auto channel = co_await run_on(host.requests, start);
    if (!channel) co_return within(channel.error(), "wake the session");
    supervise_sandbox(std::move(*channel));
    co_return co_await move_on(session_event::command, "");
  }

  task<stream_end> open(pb::GuestRequest request, stream_end client) {
    if (request.has_exec()) {
      SPACE_CO_CHECK(check_command(request.exec()));
      *request.mutable_exec()->mutable_session_defaults() = info().defaults();
    }
    std::string note;
    {
      const auto turn = co_await turns_.take_turn();
      SPACE_CO_CHECK(state_after(info().state(), session_event::command));
      note = info().note();
      if (!sandbox_) {
        SPACE_CO_CHECK(co_await wake());
      }
    }
    if (!note.empty()) {
      pb::Event event;
      event.set_notice(concat("woke the session (", note, ')'));
      tell(client.peer, event_frame(client.stream, event));
    }
    co_return co_await ask<stream_end>(sandbox_, std::move(request), std::move(client));
  }

  task<> freeze(bool frozen) {
    if (info().state() != pb::RUNNING) co_return {};
    auto apply = [&host = host, id = record_.sandbox(), frozen] {
      return host.sandboxes.freeze(id, frozen);
    };
    SPACE_CO_CHECK(co_await run_on(host.requests, apply));
    memory_note_ = frozen ? "frozen until there is room: the node is short of memory" : "";
    log::warning(frozen ? "froze a session: the node is short of memory" : "thawed a session",
                 {{"session", info().id()}});
    announce_memory_note();
    co_return {};
  }

  void announce_memory_note() { tell(sandbox_, standing_notice{memory_note_}); }

  task<pb::Session> inspect() {
    pb::Session shown = info();
    if (!memory_note_.empty()) shown.set_note(memory_note_);
    pb::Usage& usage = *shown.mutable_usage() = host.sandboxes.measure(record_.sandbox());
    usage.set_peak_memory_bytes(host.sandboxes.peak_memory(record_.sandbox()));
    usage.set_oom_kills(host.sandboxes.oom_kills(record_.sandbox()));
    co_return shown;
  }

  // ---- Its lifetime ----

  void hold(const stream_peer& holder) {
    if (info().lifetime() == pb::UNTIL_REMOVED || holder.address() == holder_) return;
    holder_timer_.cancel();
    unwatch(holder_);
    holder_ = holder.address();
    if (info().expires_unix_ms() != record_.ttl_unix_ms()) detach(in_turn(stop_lingering()));
    watch(holder_, [this](const caf::error& reason) {
      holder_ = nullptr;
      reason ? await_holder() : detach(in_turn(lose_client()));
    });
  }

  /// The connection failed, or spaced restarted. The client may well come back.
  void await_holder() {
    if (info().lifetime() == pb::UNTIL_REMOVED) return;
    holder_timer_.set(std::chrono::steady_clock::now() + holder_patience,
                      inside([this] { detach(in_turn(lose_client())); }));
  }

  task<> stop_lingering() {
    pb::Session changed = info();
    changed.set_expires_unix_ms(record_.ttl_unix_ms());
    co_return co_await save(changed);
  }

  task<> lose_client() {
    if (holder_ || info().lifetime() == pb::UNTIL_REMOVED) co_return {};
    if (info().lifetime() == pb::WITH_CLIENT) co_return co_await end("its client has gone");
    pb::Session changed = info();
    const int64_t due = unix_ms_now() + linger_time.count();
    if (changed.expires_unix_ms() == 0 || due < changed.expires_unix_ms())
      changed.set_expires_unix_ms(due);
    SPACE_CO_CHECK(co_await save(changed));
    watch_expiry();
    co_return {};
  }

  /// Looks at the wall clock again now and then, since a host that sleeps stops our timers.
  void watch_expiry() {
    if (info().expires_unix_ms() == 0) return;
    const std::chrono::milliseconds left(info().expires_unix_ms() - unix_ms_now());
    if (left <= 0ms) return detach(in_turn(end("its time to live has passed")));
    expiry_timer_.set(
        std::chrono::steady_clock::now() + std::min<std::chrono::milliseconds>(left, 1min),
        inside([this] { watch_expiry(); }));
  }

  task<pb::Done> keep() {
    if (info().lifetime() == pb::WITH_CLIENT) {
      co_return fail(code::WRONG_STATE, "a session that ends with its client has no durable files");
    }
    pb::Session changed = info();
    changed.set_lifetime(pb::UNTIL_REMOVED);
    changed.set_expires_unix_ms(record_.ttl_unix_ms());
    SPACE_CO_CHECK(co_await save(changed));
    co_return pb::Done();
  }

  task<> end(const char* why) {
    auto forget = [&host = host, id = info().id()] { return host.state.remove_session(id); };
    if (info().lifetime() == pb::WITH_CLIENT) {
      host.run_chore(host.store_thread, "cannot forget a run", forget);
    } else {
      SPACE_CO_CHECK(co_await run_on(host.store_thread, forget));
      host.flush_store_soon();
    }
    tell(node_, session_ended{info().id(), host.sandboxes.peak_memory(record_.sandbox())});
    quit({code::NOT_FOUND, concat("session ", info().id(), " has ended: ", why)});
    co_return {};
  }

  task<pb::Done> remove(const char* why) {
    SPACE_CO_CHECK(co_await end(why));
    co_return pb::Done();
  }

  interface::pointer self_;
  local_node node_;
  pb::SessionRecord record_;
  sandbox_actor sandbox_;
  std::string memory_note_;
  turnstile turns_{*this};
  caf::actor_addr holder_;
  event_loop::timer holder_timer_{host.loop};
  event_loop::timer expiry_timer_{host.loop};
};

}  // namespace

local_session spawn_session(services& host, const local_node& node, pb::SessionRecord record,
                            os::unique_fd channel, stream_peer holder) {
  return spawn_actor<session>(node.home_system(), host, node, std::move(record),
                              std::make_shared<os::unique_fd>(std::move(channel)),
                              std::move(holder));
}

}  // namespace space
