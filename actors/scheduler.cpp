// The scheduler monitors the node, and routes tenants' requests to it. It keeps no other state.
#include "actors/local_interfaces.hpp"

namespace space {
namespace {

class scheduler : public actor_state {
 public:
  using interface = local_scheduler;

  scheduler(interface::pointer self, services& shared, const caf::actor_addr& daemon)
      : actor_state(self, shared, "scheduler"), self_(self) {
    follow(daemon);
  }

  interface::behavior_type behavior() {
    return {on_get_status(),
            on_stop_actor(),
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
            [this](const node_joined& news) {
              node_ = news.node;
              watch(node_.address(), [this, gone = node_](const caf::error& /*reason*/) {
                if (node_ == gone) node_ = nullptr;
              });
            }};
  }

 private:
  void describe(pb::ActorStatus& status) const override {
    status.set_state(node_ ? "1 node" : "no node");
  }

  /// The node's reply goes straight to whoever asked.
  template <class Reply, class... Parts>
  std::function<caf::result<Reply>(std::string&, Parts&...)> route() {
    return [this](std::string& tenant, Parts&... parts) -> caf::result<Reply> {
      if (!node_) return to_caf({code::INTERRUPTED, "the node is restarting"});
      return self_->delegate(node_, std::move(tenant), std::move(parts)...);
    };
  }

  interface::pointer self_;
  control_actor node_;
};

}  // namespace

local_scheduler spawn_scheduler(services& host, const local_daemon& daemon) {
  return spawn_actor<scheduler>(daemon.home_system(), host, daemon.address());
}

}  // namespace space
