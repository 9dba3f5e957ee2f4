#include "actors/cluster_peers.hpp"

#include "actors/support/cluster_config.hpp"
#include "runtime/cluster/member.hpp"
#include "runtime/node/log.hpp"

namespace space {

cluster_peers::cluster_peers(actor_state& owner, peer_actors ours)
    : own(std::move(ours)), owner_(owner), host_(owner.host) {
  if (host_.cluster) owner_.detach(keep_in_touch());
}

peer_actors cluster_peers::named(const std::string& name) const {
  if (name == own.name) return own;
  const auto found = links_.find(name);
  return found == links_.end() ? peer_actors() : found->second.actors;
}

std::vector<peer_actors> cluster_peers::all() const {
  std::vector reached{own};
  if (!host_.cluster) return reached;
  const auto now = host_.cluster->lease.latest();
  for (const auto& [name, each] : links_) {
    // One that we have yet to read of has only just joined.
    const pb::NodeRecord* node = now->named(name);
    if (each.actors.root && (node == nullptr || node->epoch() != 0)) reached.push_back(each.actors);
  }
  return reached;
}

peer_actors cluster_peers::meet(const peer_actors& other) {
  if (!host_.cluster || other.name == own.name || !other.root) return own;
  const peer_actors before = std::exchange(links_[other.name].actors, other);
  if (before.root != other.root) log::info("reached a node", {{"node", other.name}});
  owner_.watch(other.root.address(), [this, name = other.name, root = other.root.address()](
                                         const caf::error& /*reason*/) { on_lost(name, root); });
  if (before.node != other.node) {
    for (const auto& [listener, tenant] : listeners_) owner_.tell(other.node, tenant, listener);
  }
  host_.cluster->totals.peers = all().size() - 1;
  return own;
}

// Frames were lost with the connection. If a new one came before the other side had missed the old,
// its actors would never learn of that.
void cluster_peers::on_lost(const std::string& name, const caf::actor_addr& root) {
  link& lost = links_[name];
  if (lost.actors.root.address() != root) return;
  log::warning("cannot reach a node any more", {{"node", name}});
  lost.actors = {};
  lost.dialled = nullptr;
  lost.redial_at = std::chrono::steady_clock::now() + host_.cluster->lease.lease() +
                   2 * cluster_config::heartbeat_interval;
}

void cluster_peers::add_listener(const std::string& tenant, const lifecycle_sink& listener) {
  listeners_[listener] = tenant;
  owner_.watch(listener.address(),
               [this, listener](const caf::error& /*reason*/) { listeners_.erase(listener); });
  for (const auto& [name, each] : links_) owner_.tell(each.actors.node, tenant, listener);
}

// Of any two, the one that started later calls, so that they have one connection. It calls again
// and again, since either's actors may have been restarted.
task<> cluster_peers::keep_in_touch() {
  cluster::member& ours = *host_.cluster;
  constexpr int rounds_per_look_up = 60;
  int64_t newest_start = 0;
  co_await owner_.sleep_for(1ms);  // Our node is about to join.
  for (int round = 1;; ++round) {
    const auto now = ours.lease.latest();
    const int64_t newest_before = newest_start;
    for (const pb::NodeRecord& node : now->nodes) {
      newest_start = std::max(newest_start, node.started_unix_ms());
      if (node.name() == own.name) continue;
      if (node.epoch() == 0) {
        pb::Revoked news;
        news.set_epoch(node.last_epoch());
        owner_.tell(named(node.name()).node, news);
      } else if (std::pair(node.started_unix_ms(), node.name()) <
                 std::pair(ours.lease.started_unix_ms(), own.name)) {
        owner_.detach(greet(node));
      }
    }
    ours.totals.peers = all().size() - 1;
    if (newest_start != newest_before || round % rounds_per_look_up == 0)
      ours.dialers.submit([&ours] { ours.refuse_own_places(); });
    co_await owner_.sleep_for(ours.lease.beat_interval());
  }
}

task<> cluster_peers::greet(pb::NodeRecord node) {
  link& to = links_[node.name()];
  const bool is_too_soon = to.started_unix_ms == node.started_unix_ms() &&
                           std::chrono::steady_clock::now() < to.redial_at;
  if (is_too_soon || std::exchange(to.is_greeting, true)) co_return {};
  if (!to.dialled || to.started_unix_ms != node.started_unix_ms()) {
    auto dial = [&system = own.root.home_system(), node] {
      return reach_daemon(system, node.host(), node.port());
    };
    const auto reached = co_await owner_.run_on(host_.cluster->dialers, dial);
    if (!reached) log::debug("cannot dial a node", {{"cause", reached.error().message}});
    to.dialled = reached.value_or(daemon_actor());
    to.started_unix_ms = node.started_unix_ms();
    to.redial_at = {};
  }
  const auto other = co_await owner_.ask<peer_actors>(to.dialled, own);
  to.is_greeting = false;
  if (other && other->name == node.name()) {
    meet(*other);
  } else {
    to.dialled = nullptr;
  }
  co_return {};
}

}  // namespace space
