#include "actors/node_sessions.hpp"

#include "messages/ids.hpp"
#include "runtime/audit/journal.hpp"
#include "runtime/egress/network_settings.hpp"
#include "runtime/node/log.hpp"
#include "runtime/node/quotas.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/node/session_states.hpp"
#include "runtime/node/starter.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

constexpr uint32_t max_branches = 1000;

std::string kind_of_work(const pb::SessionRecord& record) {
  return concat(record.tenant(), ' ', record.session().template_digest(), ' ', record.program());
}

}  // namespace

void node_sessions::enter(const std::vector<pb::SessionRecord>& stored) {
  for (const pb::SessionRecord& record : stored) {
    if (with_.directory.add(record, false))
      supervise(record.session().id(), spawn_session(host_, self_, record));
  }
  publish_counts();
}

// ---- New sessions ----

result<pb::SessionRecord> node_sessions::admit(const std::string& tenant, pb::Session planned,
                                               const pb::CreateSession& request) {
  constexpr size_t max_program_bytes = 256;
  pb::SessionRecord record;
  record.set_tenant(tenant);
  record.set_program(request.program().substr(0, max_program_bytes));
  record.set_origin(planned.start_snapshot());
  pb::Session& session = *record.mutable_session() = std::move(planned);
  while (session.id().empty() || with_.directory.contains(session.id())) {
    session.set_id(random_hex(session_id_digits));
  }
  session.set_created_unix_ms(unix_ms_now());
  if (request.ttl_ms() > 0) {
    session.set_expires_unix_ms(session.created_unix_ms() + static_cast<int64_t>(request.ttl_ms()));
    record.set_ttl_unix_ms(session.expires_unix_ms());
  }
  const quotas allowed(host_.settings, tenant);
  SPACE_TRY(allowed.check_sessions(with_.directory.count(tenant)));
  SPACE_TRY(allowed.check_limits(request.limits()));
  allowed.fit(*session.mutable_limits());
  fit_disk_to_backend(session, request.limits(), host_.settings, tenant);
  if (with_.directory.size() >= host_.settings.sessions) {
    return fail(code::LIMIT, "this node holds at most ", host_.settings.sessions,
                " sessions (limits.sessions in its config); remove some");
  }
  SPACE_TRY(with_.directory.add(record, true));
  const auto admitted =
      with_.memory.admit(session.id(), kind_of_work(record), session.limits().memory_bytes(),
                         std::chrono::steady_clock::now());
  if (admitted) return record;
  with_.directory.remove(session.id());
  return failure(admitted.error());
}

void node_sessions::launch(const pb::SessionRecord& record, const shared_sandbox& sandbox,
                           const stream_peer& holder) {
  const std::string& id = record.session().id();
  with_.directory.update(record);
  supervise(id, spawn_session(host_, self_, record, std::move(sandbox->channel), holder));
  with_.events.publish_created(record);
  if (const pb::Network& network = record.session().network(); network.ByteSizeLong() > 0) {
    pb::AuditRecord granted;
    *granted.mutable_network()->mutable_allow() = network;
    host_.audit.add(record.tenant(), id, std::move(granted));
  }
  publish_counts();
  log::debug("created a session", {{"session", id}, {"tenant", record.tenant()}});
}

task<pb::Session> node_sessions::create(std::string tenant, pb::CreateSession request,
                                        stream_peer holder) {
  const isolation_floor floor = floor_for(host_.settings, tenant, request.may_share_kernel());
  SPACE_CO_TRY(chosen, co_await with_.pool.route_for(request.backend(), floor));
  SPACE_CO_TRY(base, with_.templates.catalog().find(tenant, request.template_name()));
  SPACE_CO_TRY(planned, plan_session(request, base, host_.settings));
  SPACE_CO_TRY(network, egress::changed_network(tenant, planned, request.network(), {},
                                                host_.settings, host_.vault));
  *planned.mutable_network() = std::move(network);
  planned.set_backend(chosen.backend);
  planned.set_backend_reason(chosen.reason);
  SPACE_CO_TRY(record, admit(tenant, std::move(planned), request));
  const auto sandbox = co_await give_sandbox(record);
  if (!sandbox) {
    release(record.session().id(), 0);
    co_return failure(sandbox.error());
  }
  launch(record, *sandbox, holder);
  co_return record.session();
}

task<warm_pool::claimed> node_sessions::claim_for(const pb::Session& session) {
  const pb::Limits& limits = session.limits();
  const auto kind = slot_kind::of(host_, session.backend(), session.template_digest(), limits,
                                  session.lifetime() != pb::WITH_CLIENT);
  SPACE_CO_TRY(claimed, co_await with_.pool.claim(kind));
  if (limits.SerializeAsString() != kind.limits) {
    auto limit = [&backend = host_.backends.named(kind.backend), sandbox = claimed.sandbox,
                  limits] { return backend.set_limits(sandbox->id, limits); };
    SPACE_CO_CHECK(co_await owner_.run_on(host_.requests_to(kind.backend), limit));
  }
  co_return claimed;
}

/// Once this has succeeded, the session is in the store and owns the sandbox.
task<shared_sandbox> node_sessions::give_sandbox(pb::SessionRecord& record) {
  const pb::Session& session = record.session();
  SPACE_CO_TRY(claimed, co_await claim_for(session));
  const shared_sandbox sandbox = claimed.sandbox;
  record.set_sandbox(sandbox->id);
  record.mutable_session()->set_from_warm_pool(claimed.was_ready);
  auto commit = [&host = host_, sandbox, record]() -> result<> {
    SPACE_TRY(host.state.put(record));
    sandbox->ownership.keep();
    return {};
  };
  if (session.lifetime() != pb::WITH_CLIENT) {
    SPACE_CO_CHECK(co_await owner_.run_on(host_.store_thread, commit));
    if (!std::exchange(commit_is_due_, true)) owner_.detach(commit_files_soon());
  } else {
    // A run has nothing to lose yet, so it does not wait. The row lets it outlast a restart.
    sandbox->ownership.keep();
    host_.run_chore(host_.store_thread, "cannot record a run", commit);
  }
  co_return sandbox;
}

/// An fsync in the session would do this too, but there may never be one.
task<> node_sessions::commit_files_soon() {
  co_await owner_.sleep_for(500ms);
  commit_is_due_ = false;
  host_.run_chore(host_.chores, "cannot commit new sessions",
                  [&host = host_] { return host.backends.named("native").commit(); });
  co_return {};
}

task<pb::SessionList> node_sessions::branch(std::string tenant, pb::Branch request) {
  if (request.count() > max_branches)
    co_return fail(code::LIMIT, "at most ", max_branches, " branches at once");
  const capture how{pb::Snapshot::BRANCH, request.files_only()};
  SPACE_CO_TRY(source, co_await snapshot_of(tenant, request.source(), how));
  const std::string source_backend = backend_of(source.record.sandbox());
  const bool keeps_backend = trim(request.backend()).empty();
  const isolation_floor floor = floor_for(host_.settings, tenant, request.may_share_kernel());
  const std::string asked = keeps_backend ? source_backend : request.backend();
  SPACE_CO_TRY(chosen, co_await with_.pool.route_for(asked, floor));
  const bool moves = chosen.backend != source_backend;
  pb::Session planned = plan_branch(source.record.info());
  planned.set_backend(chosen.backend);
  planned.set_backend_reason(keeps_backend ? "its source's" : chosen.reason);
  pb::CreateSession as_if;
  if (!moves && chosen.backend == "docker")
    as_if.mutable_limits()->set_disk_bytes(planned.limits().disk_bytes());
  if (planned.limits().disk_bytes() == 0)
    planned.mutable_limits()->set_disk_bytes(host_.settings.disk);
  // What its session has lost since the snapshot, a branch does not get back.
  if (const std::string& id = source.record.info().session(); with_.directory.contains(id))
    *planned.mutable_network() = with_.directory.at(id).session().network();

  std::vector<pb::SessionRecord> branches;
  result<std::vector<shared_sandbox>> sandboxes;
  while (sandboxes && branches.size() < std::max(request.count(), 1U)) {
    auto admitted = admit(tenant, planned, as_if);
    if (admitted) {
      branches.push_back(std::move(*admitted));
    } else {
      sandboxes = failure(admitted.error());
    }
  }
  if (sandboxes) sandboxes = co_await give_sandboxes(branches, source.record, request.files_only());
  if (!sandboxes) {
    for (const pb::SessionRecord& record : branches) release(record.session().id(), 0);
    co_return failure(sandboxes.error());
  }

  pb::SessionList made;
  for (size_t index = 0; index < branches.size(); ++index) {
    launch(branches[index], sandboxes->at(index), stream_peer());
    (*made.add_sessions() = branches[index].session()).clear_defaults();
  }
  if (!moves) co_return made;
  // Only snapshots of one backend can be compared.
  for (pb::Session& moved : *made.mutable_sessions()) {
    pb::TakeSnapshot start;
    start.set_kind(pb::Snapshot::START);
    SPACE_CO_TRY(actor, co_await find_actor(tenant, moved.id()));
    SPACE_CO_TRY(taken, co_await owner_.ask<pb::Snapshot>(actor, start));
    moved.set_start_snapshot(taken.id());
  }
  co_return made;
}

/// As `give_sandbox`, for all or for none.
task<std::vector<shared_sandbox>> node_sessions::give_sandboxes(
    std::vector<pb::SessionRecord>& branches, const pb::SnapshotRecord& origin, bool files_only) {
  std::vector<task<shared_sandbox>> starting;
  for (pb::SessionRecord& record : branches) {
    const std::string& backend = record.session().backend();
    shared_sandbox warm;
    if (backend == backend_of(origin.sandbox()) && (files_only || !origin.info().has_processes())) {
      SPACE_CO_TRY(claimed, co_await with_.pool.claim_if_ready(record.session()));
      warm = claimed;
    }
    record.mutable_session()->set_from_warm_pool(warm != nullptr);
    auto start = [&host = host_, backend, origin, files_only, plan = plan_sandbox(record), warm] {
      return host.starter->from_snapshot(backend, origin, files_only, plan, warm);
    };
    starting.push_back(owner_.begin(owner_.run_on(host_.snapshots, start)));
  }
  std::vector<shared_sandbox> sandboxes;
  result<> all_started;
  for (size_t index = 0; index < branches.size(); ++index) {
    task<shared_sandbox> started = std::move(starting[index]);
    const auto sandbox = co_await started;
    if (!sandbox) {
      all_started = failure(sandbox.error());
      continue;
    }
    branches[index].set_sandbox((*sandbox)->id);
    sandboxes.push_back(*sandbox);
  }
  SPACE_CO_CHECK(all_started);
  auto commit = [&host = host_, sandboxes, branches]() -> result<> {
    SPACE_TRY(host.state.put_all(branches));
    for (const shared_sandbox& sandbox : sandboxes) sandbox->ownership.keep();
    return {};
  };
  SPACE_CO_CHECK(co_await owner_.run_on(host_.store_thread, commit));
  co_return sandboxes;
}

// ---- Existing sessions ----

task<local_session> node_sessions::find_actor(std::string tenant, std::string id_or_name) {
  for (;;) {
    SPACE_CO_TRY(id, with_.directory.find(tenant, id_or_name));
    if (const auto found = actors_.find(id); found != actors_.end()) co_return found->second;
    co_await owner_.sleep_for(5ms);  // Its actor is being restarted.
  }
}

task<session_actor> node_sessions::find(std::string tenant, std::string id_or_name) {
  SPACE_CO_TRY(actor, co_await find_actor(std::move(tenant), std::move(id_or_name)));
  co_return session_actor(actor);
}

/// `source` names a snapshot, or a session, which then takes one.
task<pinned_snapshot> node_sessions::snapshot_of(std::string tenant, std::string source,
                                                 capture how) {
  if (canonical_name(source).starts_with(snapshot_prefix))
    co_return with_.snapshots.pin(tenant, source);
  SPACE_CO_TRY(actor, co_await find_actor(tenant, source));
  auto taken = co_await owner_.ask<pinned_snapshot>(actor, how);
  if (!taken) {
    SPACE_CO_CHECK(with_.directory.find(tenant, source));  // It may have ended meanwhile.
  }
  co_return taken;
}

task<stream_end> node_sessions::read(std::string tenant, pb::ReadSnapshot request,
                                     stream_end client) {
  const capture how{pb::Snapshot::ROLLING, true};
  SPACE_CO_TRY(source, co_await snapshot_of(tenant, request.source(), how));
  // A session's head may be older than its settings, or even another session's snapshot.
  pb::Session& settings = *source.record.mutable_info()->mutable_settings();
  if (const auto id = with_.directory.find(tenant, request.source()))
    settings = with_.directory.at(*id).session();
  co_return with_.snapshots.start_read(tenant, request, source, settings.start_snapshot(), client);
}

void node_sessions::on_changed(const session_changed& news) {
  const pb::Session& now = news.record.session();
  if (!with_.directory.contains(now.id())) return;
  const pb::SessionRecord before = with_.directory.at(now.id());
  with_.directory.update(news.record);
  const bool rolled_back = news.record.sandbox() != before.sandbox();
  if (rolled_back) {
    with_.events.publish(before.tenant(), pb::Lifecycle::ROLLED_BACK, now.id(),
                         news.record.origin());
  } else if (now.state() != before.session().state()) {
    constexpr std::array kinds{pb::Lifecycle::RESUMED, pb::Lifecycle::PAUSED,
                               pb::Lifecycle::SUSPENDED};
    with_.events.publish(before.tenant(), kinds.at(now.state()), now.id(), "", news.why);
  }
  if (rolled_back || now.state() == pb::SUSPENDED) with_.memory.forget_frozen(now.id());
  with_.snapshots.let_go(before);
  publish_counts();
}

void node_sessions::on_ended(const session_ended& news) {
  with_.events.publish(with_.directory.at(news.id).tenant(), pb::Lifecycle::REMOVED, news.id, "",
                       news.why);
  release(news.id, news.peak_memory);
}

// ---- Supervision ----

void node_sessions::supervise(const std::string& id, const local_session& actor) {
  actors_[id] = actor;
  owner_.watch(actor.address(),
               [this, id](const caf::error& reason) { owner_.detach(restart(id, reason)); });
}

task<> node_sessions::restart(std::string id, caf::error reason) {
  actors_.erase(id);
  with_.memory.forget_frozen(id);
  co_await owner_.pause_before_restart("session", reason);
  auto load = [&host = host_, id] { return host.state.session(id); };
  const auto stored = co_await owner_.run_on(host_.store_thread, load);
  if (stored && !*stored) {
    on_ended({id, 0, ""});  // It died while it was being removed.
    co_return {};
  }
  const pb::SessionRecord record = stored.value_or(std::nullopt).value_or(with_.directory.at(id));
  on_changed({record, ""});
  supervise(id, spawn_session(host_, self_, record));
  co_return {};
}

/// For a session that the store no longer has, or never had.
void node_sessions::release(const std::string& id, uint64_t peak_memory) {
  if (const auto actor = actors_.extract(id)) owner_.unwatch(actor.mapped().address());
  const pb::SessionRecord record = with_.directory.remove(id);
  if (!record.sandbox().empty()) host_.destroy_soon(record.sandbox());
  with_.memory.on_session_ended(id, kind_of_work(record), peak_memory);
  with_.snapshots.let_go(record);
  with_.templates.collect(record.session().template_digest());
  publish_counts();
}

void node_sessions::publish_counts() const {
  for (const pb::State state : {pb::RUNNING, pb::PAUSED, pb::SUSPENDED}) {
    host_.metrics.set_sandboxes(std::string(name_of(state)), with_.directory.count(state));
  }
}

}  // namespace space
