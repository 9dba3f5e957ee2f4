#include "actors/node_sessions.hpp"

#include "messages/ids.hpp"
#include "runtime/audit/journal.hpp"
#include "runtime/cluster/member.hpp"
#include "runtime/egress/network_settings.hpp"
#include "runtime/node/log.hpp"
#include "runtime/node/quotas.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/node/session_states.hpp"
#include "runtime/node/starter.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

result<> check_node(const std::string& asked, const config& settings) {
  if (trim(asked).empty() || canonical_name(asked) == lower_case(settings.node_name)) return {};
  return fail(code::NOT_FOUND, "no node is named ", in_quotes(asked), "; this one is ",
              settings.node_name);
}

std::string kind_of_work(const pb::SessionRecord& record) {
  return concat(record.tenant(), ' ', record.session().template_digest(), ' ', record.program());
}

}  // namespace

void node_sessions::enter(const std::vector<pb::SessionRecord>& stored, uint64_t epoch) {
  epoch_ = epoch;
  for (const pb::SessionRecord& record : stored) {
    if (with_.directory.add(record, false))
      supervise(record.session().id(), spawn_session(host_, self_, record));
  }
  publish_counts();
}

// ---- New sessions ----

result<pb::SessionRecord> node_sessions::admit(const std::string& tenant, pb::Session planned,
                                               const pb::CreateSession& request, uint32_t index) {
  constexpr size_t max_program_bytes = 256;
  pb::SessionRecord record;
  record.set_tenant(tenant);
  record.set_epoch(epoch_);
  record.set_program(request.program().substr(0, max_program_bytes));
  record.set_origin(planned.start_snapshot());
  pb::Session& session = *record.mutable_session() = std::move(planned);
  session.set_id(session_id_for(tenant, request.token(), index));
  if (with_.directory.contains(session.id()) &&
      with_.directory.at(session.id()).tenant() == tenant && !request.token().empty())
    return fail(code::INTERRUPTED, "the same request is under way already");
  while (with_.directory.contains(session.id())) session.set_id(random_hex(session_id_digits));
  session.set_node(host_.settings.node_name);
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

/// What an earlier request with that token made, if one did.
task<pb::SessionList> node_sessions::made_before(std::string tenant, std::string token,
                                                 uint32_t count) {
  pb::SessionList made;
  for (uint32_t index = 0; index < count && !token.empty(); ++index) {
    const std::string id = session_id_for(tenant, token, index);
    while (with_.directory.is_starting(id)) co_await owner_.sleep_for(5ms);
    if (with_.directory.find(tenant, id)) *made.add_sessions() = with_.directory.at(id).session();
    if (made.sessions().empty()) break;
  }
  co_return made;
}

task<pb::Session> node_sessions::create(std::string tenant, pb::CreateSession request,
                                        stream_peer holder) {
  SPACE_CO_CHECK(check_node(request.node(), host_.settings));
  SPACE_CO_TRY(earlier, co_await made_before(tenant, request.token(), 1));
  if (!earlier.sessions().empty()) co_return earlier.sessions(0);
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
  if (host_.cluster) {
    SPACE_CO_CHECK(co_await with_.templates.provide(session.template_digest()));
  }
  SPACE_CO_TRY(claimed, co_await claim_for(session));
  const shared_sandbox sandbox = claimed.sandbox;
  record.set_sandbox(sandbox->id);
  record.mutable_session()->set_from_warm_pool(claimed.was_ready);
  auto commit = [&host = host_, sandbox, record]() -> result<> {
    SPACE_TRY(host.state.put(record));
    sandbox->ownership.keep();
    return {};
  };
  const bool is_durable = session.lifetime() != pb::WITH_CLIENT;
  if (is_durable || host_.cluster) {  // Other nodes find it by its row.
    SPACE_CO_CHECK(co_await owner_.run_on(host_.store_thread, commit));
    if (is_durable && !std::exchange(commit_is_due_, true)) owner_.detach(commit_files_soon());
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

/// What its session has lost since the snapshot, a branch does not get back.
task<pb::Network> node_sessions::network_now(std::string tenant, pb::Snapshot source) {
  if (with_.directory.contains(source.session()))
    co_return with_.directory.at(source.session()).session().network();
  if (!host_.cluster) co_return source.settings().network();
  auto find = [&rows = host_.cluster->rows, tenant, id = source.session()] {
    return rows.find_session(tenant, id);
  };
  const auto elsewhere = co_await owner_.run_on(host_.cluster->lookups, find);
  if (elsewhere) co_return elsewhere->session().network();
  if (elsewhere.error().code == code::NOT_FOUND) co_return source.settings().network();
  co_return failure(elsewhere.error());
}

task<pb::SessionList> node_sessions::branch(std::string tenant, pb::Branch request) {
  SPACE_CO_CHECK(check_branch_count(request.count()));
  SPACE_CO_CHECK(check_node(request.node(), host_.settings));
  SPACE_CO_TRY(earlier,
               co_await made_before(tenant, request.token(), std::max(request.count(), 1U)));
  if (!earlier.sessions().empty()) co_return earlier;
  const capture how{pb::Snapshot::BRANCH, request.files_only(), request.token()};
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
  as_if.set_token(request.token());
  if (!moves && chosen.backend == "docker")
    as_if.mutable_limits()->set_disk_bytes(planned.limits().disk_bytes());
  if (planned.limits().disk_bytes() == 0)
    planned.mutable_limits()->set_disk_bytes(host_.settings.disk);
  SPACE_CO_TRY(network, co_await network_now(tenant, source.record.info()));
  *planned.mutable_network() = network;

  std::vector<pb::SessionRecord> branches;
  result<std::vector<shared_sandbox>> sandboxes;
  while (sandboxes && branches.size() < std::max(request.count(), 1U)) {
    auto admitted = admit(tenant, planned, as_if, branches.size());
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
      SPACE_CO_TRY(claimed, co_await with_.pool.claim_if_ready(record.session(), origin.info()));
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

task<> node_sessions::claim(pb::Adopt request) {
  const auto turn = co_await claims_.take_turn();
  if (with_.directory.contains(request.session())) co_return {};
  SPACE_CO_CHECK(owner_.check_lease(epoch_));
  const auto was_lost = std::make_shared<bool>();
  auto take = [&host = host_, request, epoch = epoch_, was_lost] {
    return host.cluster->rows.claim(
        request.tenant(), request.session(), epoch,
        [&](pb::SessionRecord& record, const pb::SnapshotRecord& uploaded) {
          *was_lost = cluster::plan_arrival(record, uploaded, host.settings.node_name);
        });
  };
  SPACE_CO_TRY(record, co_await owner_.run_on(host_.store_thread, take));
  if (with_.directory.contains(request.session())) co_return {};
  // A request for its name that the store is about to refuse.
  while (!with_.directory.add(record, false)) co_await owner_.sleep_for(5ms);
  supervise(request.session(), spawn_session(host_, self_, record));
  with_.events.publish(
      record.tenant(), pb::Lifecycle::MOVED, request.session(), record.origin(),
      concat("to ", host_.settings.node_name, *was_lost ? ": " + record.loss() : ""));
  ++(*was_lost ? host_.cluster->totals.lost : host_.cluster->totals.drained);
  publish_counts();
  co_return {};
}

task<session_actor> node_sessions::adopt(pb::Adopt request) {
  if (request.may_claim() && host_.cluster) {
    SPACE_CO_CHECK(co_await claim(request));
  }
  while (with_.directory.is_starting(request.session())) co_await owner_.sleep_for(1ms);
  auto found = co_await find(request.tenant(), request.session());
  if (found) co_return found;
  co_return not_the_owner();  // The store will say what has become of it.
}

/// `source` names a snapshot, or a session, which then takes one.
task<pinned_snapshot> node_sessions::snapshot_of(std::string tenant, std::string source,
                                                 capture how) {
  const pin_snapshot wanted{tenant, source};
  if (canonical_name(source).starts_with(snapshot_prefix))
    co_return co_await with_.snapshots.obtain(wanted);
  if (host_.cluster && !with_.directory.find(tenant, source)) co_return not_the_owner();
  SPACE_CO_TRY(actor, co_await find_actor(tenant, source));
  auto taken = co_await owner_.ask<pinned_snapshot>(actor, how);
  if (!taken && !host_.cluster) {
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
  const bool compares =
      request.form() == pb::ReadSnapshot::CHANGES || request.form() == pb::ReadSnapshot::PATCH;
  const pin_snapshot other{tenant,
                           request.since().empty() ? settings.start_snapshot() : request.since(),
                           request.since().empty()};
  result<pinned_snapshot> fetched;
  if (compares && host_.cluster) fetched = co_await with_.snapshots.obtain(other);
  SPACE_CO_CHECK(fetched);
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
  if (!news.has_moved) {
    with_.events.publish(with_.directory.at(news.id).tenant(), pb::Lifecycle::REMOVED, news.id, "",
                         news.why);
  }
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
  if (stored && (*stored)->epoch() != epoch_) {
    co_await owner_.await_lease(epoch_);  // Or it is ours still, under the next.
    on_ended({id, 0, "", true});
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
