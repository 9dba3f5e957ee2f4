#include "actors/cluster_overseer.hpp"

#include "runtime/cluster/steward.hpp"
#include "runtime/node/log.hpp"
#include "runtime/node/quotas.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/node/template_catalog.hpp"
#include "runtime/os/text.hpp"
#include "runtime/remote/key_ring.hpp"

namespace space {

cluster_overseer::cluster_overseer(actor_state& owner, cluster_peers& peers, cluster_router* router)
    : owner_(owner), host_(owner.host), peers_(peers), router_(router) {
  if (router_ != nullptr) owner_.detach(keep_house());
}

/// All at once. It leaves out those that do not answer.
template <class Answer, class Request>
task<std::vector<Answer>> cluster_overseer::ask_each(std::vector<peer_actors> nodes,
                                                     Request request) {
  std::vector<task<Answer>> asked;
  for (const peer_actors& each : nodes) {
    if constexpr (std::is_same_v<Request, pb::GetStatus>) {
      asked.push_back(owner_.begin(owner_.ask<Answer>(each.root, request)));
    } else {
      asked.push_back(owner_.begin(owner_.ask<Answer>(each.node, request)));
    }
  }
  std::vector<Answer> answers;
  for (task<Answer>& each : asked) {
    task<Answer> awaited = std::move(each);
    auto answer = co_await awaited;
    if (answer) answers.push_back(std::move(*answer));
  }
  co_return answers;
}

result<> cluster_overseer::check_is_cluster() const {
  if (router_ != nullptr) return {};
  return fail(code::UNSUPPORTED, "this node is in no cluster; see docs/cluster.md");
}

task<pb::Done> cluster_overseer::refresh_others() {
  std::vector<peer_actors> others = peers_.all();
  others.erase(others.begin());
  co_await ask_each<pb::Done>(others, pb::Refresh());
  co_return pb::Done();
}

// ---- Looking ----

task<pb::NodeList> cluster_overseer::list_nodes() {
  pb::NodeList listed;
  if (router_ == nullptr) {
    SPACE_CO_TRY(tenants, co_await list_tenants());
    pb::NodeList::Node& only = *listed.add_nodes();
    only.mutable_record()->set_name(peers_.own.name);
    pb::NodeLoad& load = *only.mutable_record()->mutable_load();
    for (const auto& each : tenants.tenants()) load.set_sessions(load.sessions() + each.sessions());
    load.set_max_sessions(host_.settings.sessions);
    only.set_state("up");
    only.set_is_leader(true);
    co_return listed;
  }
  auto read = [&rows = host_.cluster->rows] { return rows.nodes(); };
  SPACE_CO_TRY(nodes, co_await owner_.run_on(host_.cluster->lookups, read));
  const cluster::view now{nodes, ""};
  for (const pb::NodeRecord& node : now.nodes) {
    pb::NodeList::Node& shown = *listed.add_nodes();
    *shown.mutable_record() = node;
    const bool is_unreachable = node.epoch() != 0 && !peers_.named(node.name()).root;
    shown.set_state(std::string(is_unreachable ? "unreachable" : cluster::state_of(node)));
    shown.set_is_leader(&node == now.leader());
  }
  co_return listed;
}

task<pb::Trees> cluster_overseer::get_trees() {
  SPACE_CO_TRY(roots, co_await ask_each<pb::ActorStatus>(peers_.all(), pb::GetStatus()));
  pb::Trees all;
  for (pb::ActorStatus& root : roots) *all.add_roots() = std::move(root);
  co_return all;
}

task<pb::PoolList> cluster_overseer::get_pools(pb::GetPools request) {
  std::vector<peer_actors> nodes = peers_.all();
  const std::string wanted = canonical_name(request.node());
  std::erase_if(
      nodes, [&](const auto& each) { return !wanted.empty() && lower_case(each.name) != wanted; });
  if (nodes.empty())
    co_return fail(code::NOT_FOUND, "no node named ", in_quotes(wanted), " can be reached");
  if (request.resize().least() > request.resize().most() || request.resize().most() > max_warm)
    co_return fail(code::INVALID, "a pool's least size must be up to its most, and that up to ",
                   max_warm);
  SPACE_CO_TRY(lists, co_await ask_each<pb::PoolList>(nodes, request));
  pb::PoolList all;
  for (const pb::PoolList& each : lists) all.MergeFrom(each);
  co_return all;
}

task<pb::TenantList> cluster_overseer::list_tenants() {
  SPACE_CO_TRY(with_sessions,
               co_await owner_.ask<pb::TenantList>(peers_.own.node, pb::ListTenants()));
  SPACE_CO_TRY(keys, host_.keys.list(operator_tenant));
  std::map<std::string, pb::TenantList::Tenant> by_name;
  for (const auto& each : with_sessions.tenants()) by_name[each.name()] = each;
  for (const pb::ApiKey& key : keys.keys())
    by_name[key.tenant()].set_keys(by_name[key.tenant()].keys() + 1);
  for (const auto& [name, settings] : host_.settings.tenants) by_name[name];
  pb::TenantList all;
  for (auto& [name, tenant] : by_name) {
    tenant.set_name(name);
    tenant.set_max_sessions(quotas(host_.settings, name).max_sessions());
    *all.add_tenants() = tenant;
  }
  co_return all;
}

// ---- Nodes ----

task<pb::Done> cluster_overseer::set_draining(std::string node, bool is_draining) {
  SPACE_CO_CHECK(check_is_cluster());
  auto write = [&rows = host_.cluster->rows, name = canonical_name(node), is_draining] {
    return rows.set_draining(name, is_draining);
  };
  const auto before = host_.cluster->lease.latest();
  const pb::NodeRecord* known = before->named(canonical_name(node));
  SPACE_CO_CHECK(co_await owner_.run_on(host_.cluster->lookups, write));
  // For the leader to read it.
  if (known == nullptr || known->is_draining() != is_draining)
    co_await owner_.sleep_for(3 * host_.cluster->lease.beat_interval());
  co_return pb::Done();
}

task<pb::Done> cluster_overseer::forget(std::string node) {
  SPACE_CO_CHECK(check_is_cluster());
  auto write = [&rows = host_.cluster->rows, name = canonical_name(node)] {
    return rows.forget(name);
  };
  SPACE_CO_CHECK(co_await owner_.run_on(host_.cluster->lookups, write));
  co_return pb::Done();
}

/// Returns its new node once it is there as it was.
task<std::string> cluster_overseer::move(pb::SessionRecord record, bool files_only) {
  const std::string& id = record.session().id();
  SPACE_CO_CHECK(co_await router_->check_can_move(record.session()));
  SPACE_CO_TRY(before, co_await router_->locate(record.tenant(), id));
  if (before.node == record.session().node()) {
    pb::HandOver request;
    request.set_files_only(files_only);
    SPACE_CO_CHECK(co_await owner_.ask<pb::Done>(before.actor, request));
  }
  for (int tries = 0;; ++tries) {  // Its old actor takes a moment to be missed.
    SPACE_CO_TRY(after, co_await router_->locate(record.tenant(), id));
    const auto now = co_await owner_.ask<pb::Session>(after.actor, pb::InspectSession());
    if (!now && now.error().code == code::INTERRUPTED && tries < 100) {
      co_await owner_.sleep_for(20ms);
      continue;
    }
    if (!now) co_return failure(now.error());
    if (now->state() == pb::SUSPENDED && record.session().state() != pb::SUSPENDED &&
        !now->note().empty())
      co_return fail(code::INTERNAL, "it is on ", after.node, " now, but suspended: ", now->note());
    if (after.node == record.session().node())
      co_return fail(code::INTERNAL, "no other node took it");
    co_return after.node;
  }
}

task<pb::DrainProgress> cluster_overseer::drain(pb::Drain request) {
  constexpr size_t moves_at_once = 8;
  SPACE_CO_CHECK(co_await set_draining(request.node(), true));
  auto list = [&rows = host_.cluster->rows,
               name = canonical_name(request.node())]() -> result<std::vector<pb::SessionRecord>> {
    const cluster::view now{SPACE_TRY(rows.nodes()), ""};
    return rows.sessions_under(now.named(name) != nullptr ? now.named(name)->last_epoch() : 0);
  };
  SPACE_CO_TRY(left, co_await owner_.run_on(host_.cluster->lookups, list));
  const std::set<std::string> skipped(request.skip().begin(), request.skip().end());
  pb::DrainProgress progress;
  std::vector<task<std::string>> moving;
  for (const pb::SessionRecord& record : left) {
    if (moving.size() == moves_at_once || skipped.contains(record.session().id())) continue;
    progress.add_moves()->set_session(record.session().id());
    moving.push_back(owner_.begin(move(record, request.files_only())));
  }
  for (int index = 0; index < progress.moves_size(); ++index) {
    task<std::string> awaited = std::move(moving[index]);
    const auto node = co_await awaited;
    if (node) {
      progress.mutable_moves(index)->set_node(*node);
    } else if (node.error().code != code::NOT_FOUND ||
               !node.error().message.starts_with("session")) {
      progress.mutable_moves(index)->set_problem(node.error().message);
    }
  }
  co_return progress;
}

// ---- The leader ----

task<> cluster_overseer::keep_house() {
  constexpr int pause_for_each_moment = 20;  // A round reads every row.
  cluster::member& ours = *host_.cluster;
  std::shared_ptr<cluster::steward> steward;
  for (std::chrono::milliseconds took(0);;) {
    co_await owner_.sleep_for(
        std::clamp(pause_for_each_moment * took, ours.lease.lease(), 120 * ours.lease.lease()));
    const auto now = ours.lease.latest();
    if (!ours.lease.holds() || now->leader() != now->owner_of(ours.lease.epoch())) {
      steward = nullptr;
      continue;
    }
    if (!steward)
      steward = std::make_shared<cluster::steward>(ours.rows, ours.stored, host_.settings);
    const steady_time began = std::chrono::steady_clock::now();
    auto round = [steward] { return steward->make_round(); };
    const auto orphans = co_await owner_.run_on(ours.uploads, round);
    took = std::chrono::duration_cast<std::chrono::milliseconds>(std::chrono::steady_clock::now() -
                                                                 began);
    if (!orphans) {
      log::warning("cannot collect garbage", {{"cause", orphans.error().message}});
      continue;
    }
    for (const pb::SessionRecord& record : *orphans) {
      const auto found = co_await router_->locate(record.tenant(), record.session().id());
      if (!found && found.error().code == code::INTERRUPTED) break;
    }
  }
}

}  // namespace space
