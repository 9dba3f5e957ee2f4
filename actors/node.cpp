// The node actor: recovers its state, watches the host, and hands each request to one of its parts.
#include "actors/node_audit.hpp"
#include "actors/node_sessions.hpp"
#include "runtime/cluster/member.hpp"
#include "runtime/cluster/placement.hpp"
#include "runtime/node/cpu_sharing.hpp"
#include "runtime/node/daemon_process.hpp"
#include "runtime/node/diagnosis.hpp"
#include "runtime/node/probes.hpp"
#include "runtime/node/recovery.hpp"
#include "runtime/remote/key_ring.hpp"
#include "runtime/secrets/vault.hpp"

namespace space {
namespace {

const error lease_revoked{code::INTERRUPTED, "the node's lease was revoked"};

class node : public actor_state {
 public:
  using interface = local_node;

  node(interface::pointer self, services& shared, daemon_actor daemon)
      : actor_state(self, shared, "node"), self_(self), daemon_(std::move(daemon)) {
    follow(daemon_.address());
    detach(start());
  }

  interface::behavior_type behavior() {
    using tenant = const std::string&;
    return {
        on_get_status(),
        on_stop_actor(),
        [this](tenant of, pb::CreateSession& request, stream_peer& holder) {
          return serve(sessions_.create(of, std::move(request), std::move(holder)));
        },
        [this](tenant of, pb::FindSession& request) {
          return serve(sessions_.find(of, request.session()));
        },
        [this](tenant of, pb::ListSessions& filter) {
          return answer([=, this] { return result<pb::SessionList>(directory_.list(of, filter)); });
        },
        [this](tenant of, pb::Branch& request) { return serve(sessions_.branch(of, request)); },
        [this](tenant of, pb::ListSnapshots& request) {
          return answer([=, this] { return snapshots_.list(of, request.session()); });
        },
        [this](tenant of, pb::RemoveSnapshot& request) {
          return serve(snapshots_.remove(of, request.snapshot()));
        },
        [this](tenant of, pb::ReadSnapshot& request, stream_end& client) {
          return serve(sessions_.read(of, request, client));
        },
        [this](tenant of, pb::Subscribe&, stream_end& client) {
          return to_response(events_.subscribe(of, client));
        },
        [this](tenant of, pb::ImportTemplate& request, stream_end& client) {
          return answer([=, this] { return templates_.start_import(of, request, client); });
        },
        [this](tenant of, pb::ListTemplates&) {
          return answer(
              [=, this] { return result<pb::TemplateList>(templates_.catalog().list(of)); });
        },
        [this](tenant of, pb::RemoveTemplate& request) {
          return serve(announced(templates_.remove(of, request.name())));
        },
        [this](tenant of, pb::Diagnose& request) {
          return serve(run_diagnosis(of, request.may_share_kernel()));
        },
        [this](tenant of, pb::SetSecret& request) {
          return delegate(host.credentials,
                          [=, &vault = host.vault] { return vault.set(of, request); });
        },
        [this](tenant of, pb::ListSecrets&) { return host.vault.list(of); },
        [this](tenant of, pb::RemoveSecret& request) {
          return delegate(host.credentials,
                          [=, &vault = host.vault] { return vault.remove(of, request); });
        },
        [this](tenant of, pb::BeginLogin& request) {
          return delegate(host.logins,
                          [=, &vault = host.vault] { return vault.begin_login(of, request); });
        },
        [this](tenant of, pb::FinishLogin& request) {
          return delegate(host.logins,
                          [=, &vault = host.vault] { return vault.finish_login(of, request); });
        },
        [this](tenant of, pb::ReadAudit& request, stream_end& client) {
          return serve(audit_.read(of, request, client));
        },
        [this](tenant of, pb::VerifyAudit& request) { return serve(audit_.verify(of, request)); },
        [this](tenant of, pb::CreateKey& request) {
          return delegate(host.credentials,
                          [=, &keys = host.keys] { return keys.create(of, request); });
        },
        [this](tenant of, pb::ListKeys&) { return to_response(host.keys.list(of)); },
        [this](tenant of, pb::RemoveKey& request) {
          return delegate(host.credentials,
                          [=, &keys = host.keys] { return keys.remove(of, request); });
        },
        [this](pb::Adopt& request) { return serve(sessions_.adopt(std::move(request))); },
        [this](pb::Refresh&) { return serve(refresh()); },
        [this](const pb::GetPools& request) { return pool_.show(request); },
        [this](pb::ListTenants&) { return serve(count_by_tenant()); },
        [this](tenant of, pb::FindTemplate& request) {
          return answer([=, this] { return templates_.catalog().find(of, request.name()); });
        },
        [this](const pb::Revoked& news) {
          if (starting_.is_free() && news.epoch() == sessions_.epoch()) quit(lease_revoked);
        },
        [this](tenant of, const lifecycle_sink& listener) { events_.add_listener(of, listener); },
        [this](share_snapshot& order) { return respond(snapshots_.share(std::move(order))); },
        [this](await_ready) { return answer([] { return result<pb::Done>(); }); },
        [this](const session_changed& news) { sessions_.on_changed(news); },
        [this](const session_ended& news) { sessions_.on_ended(news); },
        [this](template_unpacked& unpacked) {
          return respond(announced(templates_.publish(std::move(unpacked))));
        },
        [this](pin_snapshot& which) { return respond(snapshots_.obtain(std::move(which))); },
        [this](const pin_head& of) { return snapshots_.pin_head_of(of); },
        [this](snapshot_taken& taken) { return to_response(snapshots_.publish(std::move(taken))); },
        [this](const drop_rolling_snapshots& of) { return snapshots_.drop_rolling(of.session); },
        [this](const claim_warm& of) {
          return respond(pool_.claim_if_ready(of.session, of.origin));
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
    all.reserve(sessions_.actors().size());
    for (const auto& [id, actor] : sessions_.actors()) all.emplace_back(actor);
    pool_.list_slots(all);
    templates_.list_jobs(all);
    snapshots_.list_jobs(all);
    events_.list_feeds(all);
    audit_.list_feeds(all);
    return all;
  }

  task<> start() {
    const auto turn = co_await starting_.take_turn();
    uint64_t epoch = 0;
    result<recovered_state> known;
    for (;;) {
      epoch = host.epoch();
      auto work = [&host = host, epoch] { return recover(host, epoch); };
      known = co_await run_on(host.store_thread, work);
      if (known || !host.cluster || known.error().code != code::INTERRUPTED) break;
      co_await sleep_for(100ms);
    }
    if (!known) {
      started_ = failure(known.error());
      co_return started_;
    }
    if (host.cluster) host.cluster->lease.settle(epoch);
    sessions_.enter(known->sessions, epoch);
    for (const pb::TemplateRecord& record : known->templates) templates_.enter(record);
    snapshots_.enter(known->snapshots);
    detach(watch_memory());
    detach(share_cpu());
    detach(keep_time());
    if (host.cluster) detach(follow_cluster());
    co_return {};
  }

  // ---- In a cluster ----

  /// A new lease may have other sessions, which the next node actor finds out.
  task<> follow_cluster() {
    cluster::membership& lease = host.cluster->lease;
    while (lease.epoch() == sessions_.epoch()) {
      lease.report(measure_load());
      if (lease.latest()->revision != revision_ && refreshing_.is_free()) detach(catch_up());
      co_await sleep_for(lease.beat_interval() / 4);
    }
    quit(lease_revoked);
    co_return {};
  }

  pb::NodeLoad measure_load() const {
    pb::NodeLoad load;
    for (const char* name : backend_names) {
      if (host.probes->choose(name, {})) load.add_backends(name);
    }
    load.set_auto_backend(host.probes->choose("", {}).value_or(route()).backend);
    load.set_cores(host.cores);
    load.set_sessions(directory_.size());
    load.set_max_sessions(host.settings.sessions);
    load.set_memory_bytes(host.settings.node_memory);
    load.set_used_memory_bytes(memory_.used());
    load.set_is_short_of_memory(memory_.is_short());
    constexpr int max_marks = 256;
    for (const std::string& digest : host.cluster->files.templates()) {
      if (load.templates_size() < max_marks) load.add_templates(cluster::mark_of(digest));
    }
    const pb::PoolList warm = pool_.show();
    for (const auto& each : warm.pools()) {
      if (each.ready() > 0) load.add_warm(cluster::mark_of(each.template_digest()));
    }
    return load;
  }

  task<> catch_up() {
    const auto done = co_await refresh();
    co_return done.map([](const auto&) {});
  }

  task<pb::Done> refresh() {
    const auto turn = co_await refreshing_.take_turn();
    auto reload = [&host = host, known = revision_]() -> result<std::string> {
      std::string now = SPACE_TRY(host.state.revision());
      if (now == known) return now;
      SPACE_TRY(host.vault.reload());
      SPACE_TRY(host.keys.reload());
      return now;
    };
    SPACE_CO_TRY(now, co_await run_on(host.credentials, reload));
    if (now != revision_) {
      SPACE_CO_CHECK(co_await templates_.reload());
    }
    revision_ = now;
    co_return pb::Done();
  }

  /// So that whatever the client asks next, of any node, knows of the change.
  template <class T>
  task<T> announced(task<T> change) {
    auto outcome = co_await change;
    if (!outcome || !host.cluster) co_return outcome;
    const auto scheduler = co_await ask<scheduler_actor>(daemon_, pb::GetScheduler());
    if (scheduler) co_await ask<pb::Done>(*scheduler, pb::Refresh());
    co_return outcome;
  }

  task<pb::TenantList> count_by_tenant() {
    auto count = [&host = host] { return host.cluster->rows.count_by_tenant(); };
    if (host.cluster) co_return co_await run_on(host.cluster->lookups, count);
    pb::TenantList all;
    for (const auto& [name, sessions] : directory_.count_by_tenant()) {
      pb::TenantList::Tenant& tenant = *all.add_tenants();
      tenant.set_name(name);
      tenant.set_sessions(sessions);
    }
    co_return all;
  }

  // ---- Serving ----

  template <class T>
  task<T> when_ready(task<T> work) {
    if (!starting_.is_free()) co_await starting_.take_turn();
    SPACE_CO_CHECK(started_);
    co_return co_await work;
  }

  template <class T>
  caf::typed_response_promise<T> serve(task<T> work) {
    return respond(when_ready(std::move(work)));
  }

  template <class Work>
  static auto as_task(Work work) -> task<typename decltype(work())::value_type> {
    co_return work();
  }

  template <class Work>
  auto answer(Work work) -> caf::typed_response_promise<typename decltype(work())::value_type> {
    return serve(as_task(std::move(work)));
  }

  template <class Work>
  auto on_worker(workers& threads, Work work) -> task<typename decltype(work())::value_type> {
    co_return co_await run_on(threads, work);
  }

  template <class Work>
  auto delegate(workers& threads, Work work)
      -> caf::typed_response_promise<typename decltype(work())::value_type> {
    return respond(announced(on_worker(threads, std::move(work))));
  }

  /// One timer for all sessions, so that an idle node wakes once.
  task<> keep_time() {
    const config& settings = host.settings;
    std::chrono::milliseconds period =
        settings.snapshot_interval > 0ms ? settings.snapshot_interval : 30s;
    if (settings.idle_time > 0ms) period = std::min(period, settings.idle_time);
    for (;;) {
      co_await sleep_for(period);
      co_await tick_sessions();
      snapshots_.drop_stale_copies();
    }
  }

  /// A few at a time, since each reads a counter on this thread while requests wait.
  task<> tick_sessions() {
    constexpr int at_once = 32;
    const auto& actors = sessions_.actors();
    int told = 0;
    for (auto next = actors.begin(); next != actors.end();) {
      const std::string id = next->first;
      tell(next->second, tick());
      if (++told % at_once == 0) co_await sleep_for(2ms);
      next = actors.upper_bound(id);
    }
    co_return {};
  }

  task<memory_policy::sizes> measure_sessions() {
    const auto& actors = sessions_.actors();
    std::vector<std::pair<std::string, std::string>> sandboxes;
    sandboxes.reserve(actors.size());
    for (const auto& [id, actor] : actors) sandboxes.emplace_back(id, directory_.at(id).sandbox());
    auto measure = [&host = host, all = std::move(sandboxes)]() -> result<memory_policy::sizes> {
      memory_policy::sizes each;
      for (const auto& [id, sandbox] : all)
        each[id] = host.backends.of(sandbox).measure(sandbox).memory_bytes();
      return each;
    };
    SPACE_CO_TRY(each, co_await run_on(host.requests, measure));
    std::erase_if(each, [&](const auto& size) { return !actors.contains(size.first); });
    co_return each;
  }

  task<> watch_memory() {
    struct reading {
      uint64_t host_available = 0;
      uint64_t used = 0;
    };
    const auto& actors = sessions_.actors();
    for (;;) {
      auto measure = [&host = host]() -> result<reading> {
        return reading{host_memory("MemAvailable"), host.backends.measure_all().memory_bytes()};
      };
      SPACE_CO_TRY(now, co_await run_on(host.requests, measure));
      result<memory_policy::sizes> each;
      if (memory_.wants_sizes(now.host_available, now.used)) each = co_await measure_sessions();
      SPACE_CO_CHECK(each);
      const auto change = memory_.on_reading(now.host_available, now.used, std::move(*each),
                                             std::chrono::steady_clock::now());
      if (change) tell(actors.at(change->session), freeze_for_memory{change->frozen});
      pool_.set_refilling(!memory_.is_short() && check_lease(sessions_.epoch()));
      co_await sleep_for(memory_.is_tight() && !actors.empty() ? 100ms : 400ms);
    }
  }

  task<> share_cpu() {
    const auto sharing = std::make_shared<cpu_sharing>(host.backends.named("native"));
    for (bool may_be_uneven = directory_.size() > 0;;) {
      // Each sandbox's counter is read, which this keeps to a few percent of a core.
      const auto period = 250ms + std::chrono::milliseconds(directory_.count(pb::RUNNING) / 2);
      co_await sleep_for(period);
      if (!may_be_uneven && directory_.count_by_tenant().size() < 2) continue;
      auto check = [sharing, period] { return result<bool>(sharing->is_busy(period)); };
      SPACE_CO_TRY(is_busy, co_await run_on(host.requests, check));
      if (!is_busy) continue;
      auto running = directory_.sandboxes_by_tenant();
      may_be_uneven = running.size() > 1;
      auto rebalance = [sharing, running = std::move(running)] {
        sharing->rebalance(running);
        return result<>();
      };
      co_await run_on(host.requests, rebalance);
    }
  }

  task<pb::Diagnosis> run_diagnosis(std::string tenant, bool may_share_kernel) {
    constexpr int max_at_once = 2;  // Each starts a sandbox.
    const provisional count([this] { --diagnoses_; });
    if (++diagnoses_ > max_at_once)
      co_return fail(code::LIMIT, "the node is being diagnosed already");
    auto work = [&host = host, tenant, may_share_kernel,
                 base = templates_.catalog().find(tenant, ""), is_short = memory_.is_short()] {
      return result<pb::Diagnosis>(
          as_shown_to(tenant, diagnose(host, tenant, may_share_kernel, base, is_short)));
    };
    co_return co_await run_on(host.slow_starts, work);
  }

  interface::pointer self_;
  daemon_actor daemon_;
  turnstile starting_{*this};
  turnstile refreshing_{*this};
  std::string revision_;
  result<> started_;
  int diagnoses_ = 0;
  session_directory directory_;
  snapshot_catalog snapshot_catalog_;
  memory_policy memory_{host.settings.node_memory};
  warm_pool pool_{*this, self_};
  node_events events_{*this, self_};
  node_audit audit_{*this, self_, directory_};
  node_templates templates_{*this, self_, pool_, directory_, snapshot_catalog_};
  node_snapshots snapshots_{*this, self_,  snapshot_catalog_, directory_, templates_,
                            pool_, events_};
  node_sessions sessions_{
      *this, self_, {directory_, memory_, pool_, templates_, snapshots_, events_}};
};

}  // namespace

local_node spawn_node(services& host, const local_daemon& daemon) {
  return spawn_actor<node>(daemon.home_system(), host, daemon_actor(daemon));
}

}  // namespace space
