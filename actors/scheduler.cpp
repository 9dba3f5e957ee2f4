// The scheduler monitors the nodes, and routes tenants' requests to them. All that it keeps, it can
// find out again.
#include "actors/cluster_overseer.hpp"

namespace space {
namespace {

template <class... Parts>
concept is_routed = requires(cluster_router router, Parts... parts) { router.serve("", parts...); };

class scheduler : public actor_state {
 public:
  using interface = local_scheduler;

  scheduler(interface::pointer self, services& shared, const supervised_actor& daemon)
      : actor_state(self, shared, "scheduler"),
        self_(self),
        peers_(*this, {host.settings.node_name, daemon, interface(self), {}}),
        router_(host.cluster ? std::make_unique<cluster_router>(*this, peers_, placer_) : nullptr) {
    follow(daemon.address());
  }

  interface::behavior_type behavior() {
    return {on_get_status(),
            [this](pb::StopActor& request) { pass_to_root(std::move(request)); },
            route<pb::Session, pb::CreateSession, stream_peer>(),
            route<session_actor, pb::FindSession>(),
            route<pb::SessionList, pb::ListSessions>(),
            route<pb::SessionList, pb::Branch>(),
            route<pb::SnapshotList, pb::ListSnapshots>(),
            route<pb::Done, pb::RemoveSnapshot>(),
            route<stream_end, pb::ReadSnapshot, stream_end>(),
            route<stream_end, pb::Subscribe, stream_end>(),
            route<stream_end, pb::ImportTemplate, stream_end>(),
            route<pb::TemplateList, pb::ListTemplates>(),
            route<pb::Done, pb::RemoveTemplate>(),
            route<pb::Diagnosis, pb::Diagnose>(),
            route<pb::Secret, pb::SetSecret>(),
            route<pb::SecretList, pb::ListSecrets>(),
            route<pb::Done, pb::RemoveSecret>(),
            route<pb::Login, pb::BeginLogin>(),
            route<pb::Login, pb::FinishLogin>(),
            route<stream_end, pb::ReadAudit, stream_end>(),
            route<pb::AuditReport, pb::VerifyAudit>(),
            route<pb::ApiKey, pb::CreateKey>(),
            route<pb::ApiKeyList, pb::ListKeys>(),
            route<pb::Done, pb::RemoveKey>(),
            [this](pb::ListNodes&) { return respond(overseer_.list_nodes()); },
            [this](pb::GetTrees&) { return respond(overseer_.get_trees()); },
            [this](pb::GetPools& request) { return respond(overseer_.get_pools(request)); },
            [this](pb::ListTenants&) { return respond(overseer_.list_tenants()); },
            [this](pb::Drain& request) { return respond(overseer_.drain(request)); },
            [this](pb::Undrain& request) {
              return respond(overseer_.set_draining(request.node(), false));
            },
            [this](pb::ForgetNode& request) { return respond(overseer_.forget(request.node())); },
            [this](pb::Place& wish) { return respond(place(std::move(wish))); },
            [this](const pb::Placement& placed) { placer_.release(placed); },
            [this](pb::Refresh&) { return respond(overseer_.refresh_others()); },
            [this](const node_joined& news) {
              node() = news.node;
              watch(node().address(), [this, gone = node()](const caf::error& /*reason*/) {
                if (node() == gone) node() = nullptr;
              });
            },
            [this](const peer_actors& caller) { return peers_.meet(caller); }};
  }

 private:
  node_actor& node() { return peers_.own.node; }

  void describe(pb::ActorStatus& status) const override {
    const size_t count = peers_.all().size() - (peers_.own.node ? 0 : 1);
    status.set_state(count == 0 ? "no node" : concat(count, count == 1 ? " node" : " nodes"));
  }

  /// It comes down from our own root too, and then has no node.
  void pass_to_root(pb::StopActor request) {
    const std::string name = std::exchange(*request.mutable_node(), "");
    if (!name.empty()) tell(peers_.named(name).root, std::move(request));
  }

  task<pb::Placement> place(pb::Place wish) {
    if (!router_) co_return fail(code::UNSUPPORTED, "this node is in no cluster");
    SPACE_CO_CHECK(check_lease(host.epoch()));
    co_return co_await placer_.place(std::move(wish));
  }

  /// Our own node's reply goes straight to whoever asked.
  template <class Reply, class... Parts>
  std::function<caf::result<Reply>(std::string&, Parts&...)> route() {
    return [this](std::string& tenant, Parts&... parts) -> caf::result<Reply> {
      if (!node()) return to_caf({code::INTERRUPTED, "the node is restarting"});
      const result<> leased = check_lease(host.epoch());
      if (!leased && !std::is_same_v<Reply, pb::Diagnosis>) return to_caf(leased.error());
      if constexpr (is_routed<Parts...>) {
        if (router_) return respond(router_->serve(std::move(tenant), std::move(parts)...));
      }
      return self_->delegate(node(), std::move(tenant), std::move(parts)...);
    };
  }

  interface::pointer self_;
  cluster_peers peers_;
  cluster_placer placer_{*this};
  std::unique_ptr<cluster_router> router_;
  cluster_overseer overseer_{*this, peers_, router_.get()};
};

}  // namespace

local_scheduler spawn_scheduler(services& host, const local_daemon& daemon) {
  return spawn_actor<scheduler>(daemon.home_system(), host, supervised_actor(daemon));
}

}  // namespace space
