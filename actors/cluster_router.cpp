#include "actors/cluster_router.hpp"

#include "runtime/node/quotas.hpp"
#include "runtime/node/routing.hpp"
#include "runtime/node/session_directory.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/node/snapshot_catalog.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

constexpr auto pause_between_tries = 50ms;

failure out_of_reach(const std::string& node) {
  return fail(code::INTERRUPTED, "node ", node, " cannot be reached");
}

template <class T>
bool may_pass(const result<T>& outcome) {
  return !outcome && outcome.error().code == code::INTERRUPTED;
}

/// The leader's figures are a moment old, and do not show every limit of a node's own. So another
/// may have room for what `node` has refused, and then `wish` now leaves that one out.
template <class T>
bool pass_over(const std::string& node, const result<T>& outcome, pb::Place& wish) {
  constexpr int max_refusals = 8;
  if (outcome || outcome.error().code != code::LIMIT || !wish.node().empty()) return false;
  wish.add_unless(node);
  return wish.unless_size() < max_refusals;
}

}  // namespace

steady_time cluster_router::deadline() const {
  return std::chrono::steady_clock::now() + 2 * cluster_.lease.lease();
}

// ---- Placing ----

pb::Place cluster_router::wish_for(const pb::Session& session) const {
  pb::Place wish;
  wish.set_count(1);
  wish.set_backend(session.backend());
  wish.set_template_digest(session.template_digest());
  wish.set_asker(peers_.own.name);
  return wish;
}

// Only quotas need the leader, so without it the rest goes on.
task<cluster_router::placed> cluster_router::place_once(pb::Place wish) {
  const auto now = cluster_.lease.latest();
  const std::string leader = now->leader() != nullptr ? now->leader()->name() : peers_.own.name;
  const scheduler_actor placer = peers_.named(leader).scheduler;
  result<pb::Placement> chosen = out_of_reach(leader);
  if (placer && leader != peers_.own.name)
    chosen = co_await owner_.ask<pb::Placement>(placer, wish);
  const bool has_quota =
      !wish.tenant().empty() && quotas(host_.settings, wish.tenant()).max_sessions() > 0;
  if (leader == peers_.own.name || (may_pass(chosen) && !has_quota))
    chosen = co_await placer_.place(wish);
  SPACE_CO_CHECK(chosen);
  placed made{peers_.named(chosen->node()), nullptr};
  if (chosen->ticket() != 0)
    made.reservation = std::make_shared<provisional>(
        [placer, ticket = *chosen] { caf::anon_send(placer, ticket); });
  if (!made.on.node) made.on.name = chosen->node();
  co_return made;
}

task<cluster_router::placed> cluster_router::place(pb::Place wish) {
  // A node that has just started says what it offers only with its next beats.
  const steady_time told_by = std::chrono::steady_clock::now() + 4 * cluster_.lease.beat_interval();
  for (const steady_time until = deadline();;) {
    auto made = co_await place_once(wish);
    if (made && made->on.node) co_return made;
    if (made) {
      if (wish.node().empty()) wish.add_unless(made->on.name);
      made = out_of_reach(made->on.name);
      if (wish.node().empty()) continue;
    }
    const steady_time now = std::chrono::steady_clock::now();
    const bool has_passed_over = !wish.unless().empty();
    const bool is_early = made.error().code == code::NOT_FOUND && now < told_by;
    if (now > until || !(may_pass(made) || has_passed_over || is_early)) co_return made;
    wish.clear_unless();
    co_await owner_.sleep_for(pause_between_tries);
  }
}

task<> cluster_router::check_can_move(pb::Session session) {
  pb::Place wish = wish_for(session);
  wish.add_unless(session.node());
  SPACE_CO_TRY(made, co_await place_once(wish));
  if (!made.on.node) co_return out_of_reach(made.on.name);
  co_return {};
}

// ---- Finding ----

task<cluster_router::located> cluster_router::locate_once(std::string tenant,
                                                          std::string id_or_name) {
  auto find = [&rows = cluster_.rows, tenant, id_or_name] {
    return rows.find_session(tenant, id_or_name);
  };
  SPACE_CO_TRY(record, co_await look_up(find));
  const auto now = cluster_.lease.latest();
  const pb::NodeRecord* holder = now->owner_of(record.epoch());
  pb::Adopt request;
  request.set_tenant(tenant);
  request.set_session(record.session().id());
  request.set_may_claim(holder == nullptr);
  peer_actors node;
  if (holder != nullptr) {
    node = peers_.named(holder->name());
    if (!node.node) co_return out_of_reach(holder->name());
  } else {
    pb::Place wish = wish_for(record.session());
    if (record.epoch() == 0) wish.add_unless(record.session().node());
    auto made = co_await place_once(wish);
    if (!made || !made->on.node) made = co_await place(wish_for(record.session()));
    if (!made)
      co_return fail(code::INTERRUPTED, "the session has no node just now: ", made.error().message);
    node = made->on;
  }
  SPACE_CO_TRY(actor, co_await owner_.ask<session_actor>(node.node, request));
  const pb::NodeRecord* owner = now->named(node.name);
  co_return located{actor, node.name, owner != nullptr ? owner->epoch() : 0};
}

task<cluster_router::located> cluster_router::locate(std::string tenant, std::string id_or_name) {
  const std::pair key(tenant, canonical_name(id_or_name));
  if (const auto known = routes_.find(key);
      known != routes_.end() && cluster_.lease.latest()->owner_of(known->second.epoch) != nullptr)
    co_return known->second;
  for (const steady_time until = deadline();;) {
    auto found = co_await locate_once(tenant, id_or_name);
    if (found && found->actor) {
      routes_[key] = *found;
      names_of_[found->actor].insert(key);
      owner_.watch(found->actor.address(),
                   [this, gone = found->actor](const caf::error& /*reason*/) {
                     for (const auto& each : names_of_[gone]) {
                       if (const auto route = routes_.find(each);
                           route != routes_.end() && route->second.actor == gone)
                         routes_.erase(route);
                     }
                     names_of_.erase(gone);
                   });
    }
    if (!may_pass(found) || std::chrono::steady_clock::now() > until) co_return found;
    co_await owner_.sleep_for(pause_between_tries);
  }
}

task<session_actor> cluster_router::serve(std::string tenant, pb::FindSession request) {
  SPACE_CO_TRY(found, co_await locate(tenant, request.session()));
  co_return found.actor;
}

/// For what any node can do, though the session's own knows the latest.
task<node_actor> cluster_router::owner_or_own(std::string tenant, std::string session) {
  auto find = [&rows = cluster_.rows, tenant, session] {
    return rows.find_session(tenant, session);
  };
  const auto record = co_await look_up(find);
  const auto now = cluster_.lease.latest();
  const pb::NodeRecord* holder = record ? now->owner_of(record->epoch()) : nullptr;
  const node_actor theirs = peers_.named(holder != nullptr ? holder->name() : "").node;
  co_return theirs ? theirs : peers_.own.node;
}

task<cluster_router::source> cluster_router::find_source(std::string tenant, std::string named) {
  if (!canonical_name(named).starts_with(snapshot_prefix)) {
    SPACE_CO_TRY(found, co_await locate(tenant, named));
    pb::InspectSession inspection;
    inspection.set_without_usage(true);
    SPACE_CO_TRY(settings, co_await owner_.ask<pb::Session>(found.actor, inspection));
    co_return source{settings, found.node, found.actor};
  }
  auto find = [&rows = cluster_.rows, tenant, named]() -> result<source> {
    const pb::Snapshot info = SPACE_TRY(rows.find_snapshot(tenant, named)).info();
    const auto session = rows.find_session(tenant, info.session());
    return source{info.settings(), (session ? session->session() : info.settings()).node(), {}};
  };
  co_return co_await look_up(find);
}

// ---- New sessions ----

/// A request that is repeated finds its ids or its name taken, or its quota full.
task<pb::SessionList> cluster_router::made_before(std::string tenant, std::string token,
                                                  uint32_t count, error otherwise) {
  auto find = [&rows = cluster_.rows, tenant, token, count,
               otherwise]() -> result<pb::SessionList> {
    pb::SessionList made;
    for (uint32_t index = 0; index < count && !token.empty(); ++index) {
      const auto found = rows.find_session(tenant, session_id_for(tenant, token, index));
      if (found) *made.add_sessions() = found->session();
      if (may_pass(found)) return failure(found.error());
      if (made.sessions().empty()) break;
    }
    if (made.sessions().empty()) return failure(otherwise);
    return made;
  };
  co_return co_await look_up(find);
}

task<pb::Session> cluster_router::create(std::string tenant, pb::CreateSession request,
                                         stream_peer holder) {
  pb::FindTemplate wanted;
  wanted.set_name(request.template_name());
  SPACE_CO_TRY(base, co_await owner_.ask<pb::Template>(peers_.own.node, tenant, wanted));
  pb::Session like;
  like.set_backend(printable(request.backend()));
  like.set_template_digest(base.digest());
  pb::Place wish = wish_for(like);
  wish.set_tenant(tenant);
  wish.set_isolation(
      static_cast<uint32_t>(floor_for(host_.settings, tenant, request.may_share_kernel()).least));
  wish.set_node(printable(canonical_name(request.node())));
  SPACE_CO_TRY(made, co_await place(wish));
  for (;;) {
    auto created = co_await owner_.ask<pb::Session>(made.on.node, tenant, request, holder);
    if (!pass_over(made.on.name, created, wish)) co_return created;
    made.reservation = nullptr;
    const auto next = co_await place_once(wish);
    if (!next || !next->on.node) co_return created;
    made = *next;
  }
}

task<pb::Session> cluster_router::serve(std::string tenant, pb::CreateSession request,
                                        stream_peer holder) {
  auto made = co_await create(tenant, request, holder);
  if (made) co_return made;
  SPACE_CO_TRY(earlier, co_await made_before(tenant, request.token(), 1, made.error()));
  co_return earlier.sessions(0);
}

task<pb::SessionList> cluster_router::branch(std::string tenant, pb::Branch request) {
  SPACE_CO_CHECK(check_branch_count(request.count()));
  SPACE_CO_TRY(from, co_await find_source(tenant, request.source()));
  pb::Place wish = wish_for(from.settings);
  wish.set_tenant(tenant);
  wish.set_count(std::max(request.count(), 1U));
  if (!trim(request.backend()).empty()) wish.set_backend(printable(request.backend()));
  wish.set_isolation(
      static_cast<uint32_t>(floor_for(host_.settings, tenant, request.may_share_kernel()).least));
  wish.set_holder(from.holder);
  wish.set_node(printable(canonical_name(request.node())));
  SPACE_CO_TRY(made, co_await place(wish));
  // Branches that change their backend may exist although their request has failed.
  const bool is_all_or_none = trim(request.backend()).empty();
  for (;;) {
    if (from.actor && made.on.name != from.holder) {
      pb::TakeSnapshot now;
      now.set_kind(pb::Snapshot::BRANCH);
      now.set_files_only(request.files_only());
      now.set_token(request.token());
      SPACE_CO_TRY(taken, co_await owner_.ask<pb::Snapshot>(from.actor, now));
      request.set_source(taken.id());
      from.actor = nullptr;
    }
    auto branched = co_await owner_.ask<pb::SessionList>(made.on.node, tenant, request);
    if (!is_all_or_none || !pass_over(made.on.name, branched, wish)) co_return branched;
    made.reservation = nullptr;
    const auto next = co_await place_once(wish);
    if (!next || !next->on.node) co_return branched;
    made = *next;
  }
}

task<pb::SessionList> cluster_router::serve(std::string tenant, pb::Branch request) {
  auto made = co_await branch(tenant, request);
  if (made) co_return made;
  co_return co_await made_before(tenant, request.token(), std::max(request.count(), 1U),
                                 made.error());
}

// ---- Lists ----

task<pb::SessionList> cluster_router::serve(std::string tenant, pb::ListSessions filter) {
  auto list = [&ours = cluster_, tenant, filter]() -> result<pb::SessionList> {
    session_directory all;
    const auto now = ours.lease.latest();
    for (pb::SessionRecord& record : SPACE_TRY(ours.rows.sessions_of(tenant))) {
      const pb::NodeRecord* node = now->named(record.session().node());
      if (node == nullptr || node->epoch() == 0)
        record.mutable_session()->set_note(
            "its node is lost; the next command moves it to another");
      SPACE_TRY(all.add(record, false));
    }
    return all.list(tenant, filter);
  };
  co_return co_await look_up(list);
}

task<pb::SnapshotList> cluster_router::serve(std::string tenant, pb::ListSnapshots request) {
  auto list = [&rows = cluster_.rows, tenant,
               named = request.session()]() -> result<pb::SnapshotList> {
    snapshot_catalog all;
    for (const pb::SnapshotRecord& record : SPACE_TRY(rows.snapshots_of(tenant))) all.add(record);
    if (named.empty()) return all.list(tenant);
    const auto session = rows.find_session(tenant, named);
    if (session) {
      const std::string& id = session->session().id();
      return all.history(tenant, id, all.get(SPACE_TRY(rows.last_uploaded(id))));
    }
    pb::SnapshotList outlived = all.history(tenant, canonical_name(named), nullptr);
    if (outlived.snapshots().empty() || may_pass(session)) return failure(session.error());
    return outlived;
  };
  co_return co_await look_up(list);
}

// ---- The rest ----

task<pb::Done> cluster_router::serve(std::string tenant, pb::RemoveSnapshot request) {
  auto find = [&rows = cluster_.rows, tenant, id = request.snapshot()] {
    return rows.find_snapshot(tenant, id);
  };
  SPACE_CO_TRY(doomed, co_await look_up(find));
  SPACE_CO_TRY(node, co_await owner_or_own(tenant, doomed.info().session()));
  co_return co_await owner_.ask<pb::Done>(node, tenant, request);
}

task<stream_end> cluster_router::serve(std::string tenant, pb::ReadSnapshot request,
                                       stream_end client) {
  SPACE_CO_TRY(from, co_await find_source(tenant, request.source()));
  node_actor node = peers_.named(from.holder).node;
  if (!from.actor) {
    pb::Place wish = wish_for(from.settings);
    wish.set_count(0);
    wish.set_holder(from.holder);
    SPACE_CO_TRY(made, co_await place(wish));
    node = made.on.node;
  }
  co_return co_await owner_.ask<stream_end>(node, tenant, request, client);
}

task<stream_end> cluster_router::serve(std::string tenant, pb::Subscribe request,
                                       stream_end client) {
  SPACE_CO_TRY(feed, co_await owner_.ask<stream_end>(peers_.own.node, tenant, request, client));
  peers_.add_listener(tenant, caf::actor_cast<lifecycle_sink>(feed.peer));
  co_return feed;
}

task<stream_end> cluster_router::serve(std::string tenant, pb::ImportTemplate request,
                                       stream_end client) {
  node_actor node = peers_.own.node;
  if (cluster_.pool == nullptr) {
    pb::Place wish;
    wish.set_backend("native");
    SPACE_CO_TRY(made, co_await place(wish));
    node = made.on.node;
  }
  co_return co_await owner_.ask<stream_end>(node, tenant, request, client);
}

task<stream_end> cluster_router::serve(std::string tenant, pb::ReadAudit request,
                                       stream_end client) {
  SPACE_CO_TRY(node, co_await owner_or_own(tenant, request.session()));
  co_return co_await owner_.ask<stream_end>(node, tenant, request, client);
}

task<pb::AuditReport> cluster_router::serve(std::string tenant, pb::VerifyAudit request) {
  SPACE_CO_TRY(node, co_await owner_or_own(tenant, request.session()));
  co_return co_await owner_.ask<pb::AuditReport>(node, tenant, request);
}

}  // namespace space
