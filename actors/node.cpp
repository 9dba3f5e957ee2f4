// The node actor admits sessions and supervises them, with the warm pool and the imports.
#include "actors/node_templates.hpp"
#include "runtime/node/daemon_process.hpp"
#include "runtime/node/diagnosis.hpp"
#include "runtime/node/log.hpp"
#include "runtime/node/memory_policy.hpp"
#include "runtime/node/recovery.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/node/session_states.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

std::string kind_of_work(const pb::SessionRecord& record) {
  return concat(record.tenant(), ' ', record.session().template_digest(), ' ', record.program());
}

class node : public actor_state {
 public:
  using interface = local_node;

  node(interface::pointer self, services& shared, const caf::actor_addr& daemon)
      : actor_state(self, shared, "node"), self_(self) {
    follow(daemon);
    detach(start());
  }

  interface::behavior_type behavior() {
    return {on_get_status(),
            on_stop_actor(),
            [this](std::string& tenant, pb::CreateSession& request, stream_peer& holder) {
              return respond(
                  when_ready(create(std::move(tenant), std::move(request), std::move(holder))));
            },
            [this](std::string& tenant, pb::FindSession& request) {
              return respond(when_ready(find(std::move(tenant), request.session())));
            },
            [this](std::string& tenant, pb::ListSessions& filter) {
              return answer(
                  [=, this] { return result<pb::SessionList>(directory_.list(tenant, filter)); });
            },
            [this](std::string& tenant, pb::ImportTemplate& request, stream_end& client) {
              return answer([=, this] { return templates_.start_import(tenant, request, client); });
            },
            [this](std::string& tenant, pb::ListTemplates&) {
              return answer([=, this] {
                return result<pb::TemplateList>(templates_.catalog().list(tenant));
              });
            },
            [this](std::string& tenant, pb::RemoveTemplate& request) {
              return respond(when_ready(templates_.remove(tenant, request.name())));
            },
            [this](std::string& tenant, pb::Diagnose&) {
              return respond(when_ready(run_diagnosis(tenant)));
            },
            [this](await_ready) { return answer([] { return result<pb::Done>(); }); },
            [this](const session_changed& news) {
              directory_.update(news.record);
              if (news.record.session().state() != pb::RUNNING)
                memory_.forget_frozen(news.record.session().id());
              publish_counts();
            },
            [this](const session_ended& news) { release(news.id, news.peak_memory); },
            [this](template_unpacked& unpacked) {
              return respond(templates_.publish(std::move(unpacked)));
            }};
  }

 private:
  void describe(pb::ActorStatus& status) const override {
    status.set_name(host.settings.node_name);
    status.set_state(
        concat(directory_.size(), " sessions", memory_.is_short() ? ", short of memory" : ""));
  }

  std::vector<supervised_actor> children() const override {
    std::vector<supervised_actor> all;
    all.reserve(actors_.size());
    for (const auto& [id, actor] : actors_) all.emplace_back(actor);
    pool_.list_slots(all);
    templates_.list_jobs(all);
    return all;
  }

  // ---- Starting ----

  task<> start() {
    {
      const auto turn = co_await starting_.take_turn();
      auto work = [&host = host] { return recover(host); };
      const auto known = co_await run_on(host.store_thread, work);
      if (!known) {
        started_ = failure(known.error());
        co_return started_;
      }
      for (const pb::SessionRecord& record : known->sessions) {
        if (directory_.add(record, false)) supervise(spawn_session(host, self_, record), record);
      }
      for (const pb::TemplateRecord& record : known->templates) templates_.enter(record);
      publish_counts();
    }
    co_return co_await watch_memory();
  }

  template <class T>
  task<T> when_ready(task<T> work) {
    if (!starting_.is_free()) co_await starting_.take_turn();
    SPACE_CO_CHECK(started_);
    co_return co_await work;
  }

  template <class Work>
  static auto as_task(Work work) -> task<typename decltype(work())::value_type> {
    co_return work();
  }

  template <class Work>
  auto answer(Work work) -> caf::typed_response_promise<typename decltype(work())::value_type> {
    return respond(when_ready(as_task(std::move(work))));
  }

  // ---- Sessions ----

  result<pb::SessionRecord> admit(const std::string& tenant, const pb::CreateSession& request) {
    constexpr size_t max_program_bytes = 256;
    const pb::Template base = SPACE_TRY(templates_.catalog().find(tenant, request.template_name()));
    pb::SessionRecord record;
    record.set_tenant(tenant);
    record.set_program(request.program().substr(0, max_program_bytes));
    pb::Session& session = *record.mutable_session() =
        SPACE_TRY(plan_session(request, base, host.settings));
    while (session.id().empty() || directory_.contains(session.id())) {
      session.set_id(random_hex(session_id_digits));
    }
    session.set_created_unix_ms(unix_ms_now());
    if (request.ttl_ms() > 0) {
      session.set_expires_unix_ms(session.created_unix_ms() +
                                  static_cast<int64_t>(request.ttl_ms()));
      record.set_ttl_unix_ms(session.expires_unix_ms());
    }
    if (directory_.size() >= host.settings.sessions) {
      return fail(code::LIMIT, "this node already has ", directory_.size(),
                  " sessions (limits.sessions in its config); remove some");
    }
    SPACE_TRY(directory_.add(record, true));
    const auto admitted =
        memory_.admit(session.id(), kind_of_work(record), session.limits().memory_bytes(),
                      std::chrono::steady_clock::now());
    if (admitted) return record;
    directory_.remove(session.id());
    return failure(admitted.error());
  }

  task<pb::Session> create(std::string tenant, pb::CreateSession request, stream_peer holder) {
    SPACE_CO_TRY(record, admit(tenant, request));
    const auto sandbox = co_await give_sandbox(record);
    if (!sandbox) {
      release(record.session().id(), 0);
      co_return failure(sandbox.error());
    }
    directory_.update(record);
    supervise(spawn_session(host, self_, record, std::move((*sandbox)->channel), std::move(holder)),
              record);
    publish_counts();
    log::debug("created a session", {{"session", record.session().id()}, {"tenant", tenant}});
    co_return record.session();
  }

  /// Once this has succeeded, the session is in the store and owns the sandbox.
  task<shared_sandbox> give_sandbox(pb::SessionRecord& record) {
    const pb::Session& session = record.session();
    const slot_kind kind{session.template_digest(), session.lifetime() != pb::WITH_CLIENT};
    SPACE_CO_TRY(claimed, co_await pool_.claim(kind));
    const shared_sandbox sandbox = claimed.sandbox;
    if (session.limits().SerializeAsString() !=
        host.settings.default_limits().SerializeAsString()) {
      auto limit = [&host = host, sandbox, limits = session.limits()] {
        return host.sandboxes.set_limits(sandbox->id, limits);
      };
      SPACE_CO_CHECK(co_await run_on(host.requests, limit));
    }
    pb::SessionRecord stored = record;
    stored.set_sandbox(sandbox->id);
    stored.mutable_session()->set_from_warm_pool(claimed.was_ready);
    auto commit = [&host = host, sandbox, stored]() -> result<> {
      SPACE_TRY(host.state.put(stored));
      sandbox->ownership.keep();
      return {};
    };
    if (kind.durable) {
      SPACE_CO_CHECK(co_await run_on(host.store_thread, commit));
      host.flush_store_soon();
    } else {
      // A run has nothing to lose yet, so it does not wait. The row lets it outlast a restart.
      sandbox->ownership.keep();
      host.run_chore(host.store_thread, "cannot record a run", commit);
    }
    record = std::move(stored);
    co_return sandbox;
  }

  task<session_actor> find(std::string tenant, std::string id_or_name) {
    for (;;) {
      SPACE_CO_TRY(id, directory_.find(tenant, id_or_name));
      if (const auto found = actors_.find(id); found != actors_.end()) co_return found->second;
      co_await sleep_for(5ms);  // Its actor is being restarted.
    }
  }

  void supervise(const local_session& actor, const pb::SessionRecord& record) {
    const std::string& id = record.session().id();
    actors_[id] = actor;
    watch(actor.address(), [this, id](const caf::error& reason) { detach(restart(id, reason)); });
  }

  task<> restart(std::string id, caf::error reason) {
    actors_.erase(id);
    memory_.forget_frozen(id);
    auto load = [&host = host, id] { return host.state.session(id); };
    co_await pause_before_restart("session", reason);
    const auto stored = co_await run_on(host.store_thread, load);
    if (stored && !*stored) {
      release(id, 0);  // It died while it was being removed.
      co_return {};
    }
    const pb::SessionRecord record = stored.value_or(std::nullopt).value_or(directory_.at(id));
    directory_.update(record);
    supervise(spawn_session(host, self_, record), record);
    co_return {};
  }

  /// For a session that the store no longer has, or never had.
  void release(const std::string& id, uint64_t peak_memory) {
    if (const auto actor = actors_.extract(id)) unwatch(actor.mapped().address());
    const pb::SessionRecord record = directory_.remove(id);
    if (!record.sandbox().empty()) host.destroy_soon(record.sandbox());
    memory_.on_session_ended(id, kind_of_work(record), peak_memory);
    templates_.collect(record.session().template_digest());
    publish_counts();
  }

  void publish_counts() const {
    for (const pb::State state : {pb::RUNNING, pb::PAUSED, pb::SUSPENDED}) {
      host.metrics.set_sandboxes(std::string(name_of(state)), directory_.count(state));
    }
  }

  // ---- The host ----

  task<> watch_memory() {
    struct reading {
      uint64_t host_available = 0;
      uint64_t used = 0;
      memory_policy::sizes each;
    };
    for (;;) {
      std::map<std::string, std::string> sandboxes;
      if (memory_.is_tight()) {
        for (const auto& [id, actor] : actors_) sandboxes[id] = directory_.at(id).sandbox();
      }
      auto measure = [&host = host, sandboxes]() -> result<reading> {
        reading now{host_memory("MemAvailable"), host.sandboxes.measure("").memory_bytes(), {}};
        for (const auto& [id, sandbox] : sandboxes)
          now.each[id] = host.sandboxes.measure(sandbox).memory_bytes();
        return now;
      };
      SPACE_CO_TRY(now, co_await run_on(host.requests, measure));
      std::erase_if(now.each, [this](const auto& size) { return !actors_.contains(size.first); });
      if (const auto change = memory_.on_reading(now.host_available, now.used, std::move(now.each),
                                                 std::chrono::steady_clock::now())) {
        tell(actors_.at(change->session), freeze_for_memory{change->frozen});
      }
      pool_.set_refilling(!memory_.is_short());
      co_await sleep_for(memory_.is_tight() && !actors_.empty() ? 100ms : 400ms);
    }
  }

  task<pb::Diagnosis> run_diagnosis(std::string tenant) {
    constexpr int max_at_once = 2;  // Each starts a sandbox.
    const provisional count([this] { --diagnoses_; });
    if (++diagnoses_ > max_at_once)
      co_return fail(code::LIMIT, "the node is being diagnosed already");
    auto work = [&host = host, base = templates_.catalog().find(tenant, ""),
                 is_short = memory_.is_short()] {
      return result<pb::Diagnosis>(diagnose(host, base, is_short));
    };
    co_return co_await run_on(host.requests, work);
  }

  interface::pointer self_;
  turnstile starting_{*this};
  result<> started_;
  int diagnoses_ = 0;
  session_directory directory_;
  std::map<std::string, local_session> actors_;
  memory_policy memory_{host.settings.node_memory};
  warm_pool pool_{*this, self_};
  node_templates templates_{*this, self_, pool_, directory_};
};

}  // namespace

local_node spawn_node(services& host, const local_daemon& daemon) {
  return spawn_actor<node>(daemon.home_system(), host, daemon.address());
}

}  // namespace space
