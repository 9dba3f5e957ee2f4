// An egress actor lives as long as one connection from a sandbox does, and the other way round.
#include "actors/local_interfaces.hpp"
#include "runtime/egress/admission.hpp"

namespace space {
namespace {

class egress_connection : public actor_state {
 public:
  using interface = supervised_actor;

  egress_connection(interface::pointer self, services& shared, const caf::actor_addr& sandbox,
                    std::shared_ptr<egress::admission> admitted)
      : actor_state(self, shared, "egress"), admitted_(std::move(admitted)) {
    follow(sandbox);
    admitted_->start(inside([this] { quit(); }));
  }

  interface::behavior_type behavior() { return {on_get_status(), on_stop_actor()}; }

 private:
  void describe(pb::ActorStatus& status) const override {
    status.set_name(admitted_->target().text());
    status.set_state(admitted_->handling());
  }

  std::shared_ptr<egress::admission> admitted_;
};

}  // namespace

supervised_actor spawn_egress(services& host, const sandbox_actor& sandbox,
                              std::shared_ptr<egress::admission> admitted) {
  return spawn_actor<egress_connection>(sandbox.home_system(), host, sandbox.address(),
                                        std::move(admitted));
}

}  // namespace space
