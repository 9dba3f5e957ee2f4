// The root of the supervision tree: keeps the scheduler and the node alive, and admits clients.
#include "actors/daemon.hpp"

#include <sys/socket.h>

#include "runtime/node/access.hpp"
#include "runtime/node/log.hpp"
#include "runtime/node/template_catalog.hpp"
#include "runtime/os/link.hpp"
#include "runtime/remote/gateway.hpp"

namespace space {
namespace {

constexpr size_t max_connections_per_tenant = 2048;

class daemon : public actor_state {
 public:
  using interface = local_daemon;

  daemon(interface::pointer self, services& shared, const access_list* access,
         remote::gateway* gateway)
      : actor_state(self, shared, "daemon"), self_(self), access_(*access), gateway_(*gateway) {
    start_scheduler();
    start_node();
  }

  interface::behavior_type behavior() {
    return {on_get_status(),
            on_stop_actor(),
            [this](const pb::GetScheduler&) { return scheduler_actor(scheduler_); },
            [this](peer_actors& caller) { return respond(ask<peer_actors>(scheduler_, caller)); },
            [this](await_ready request) { return respond(ask<pb::Done>(node_, request)); },
            [this](const start_serving& order) {
              admin_access_ = std::make_shared<pb::AdminAccess>(order.admin_access);
              detach(accept_clients(std::move(*order.listener)));
              gateway_.start(inside([this] { admit_remote_clients(); }));
            }};
  }

 private:
  void describe(pb::ActorStatus& status) const override {
    status.set_name("spaced " SPACE_VERSION);
    status.set_node(host.settings.node_name);
    status.set_state(concat(connections_.size(), " connections"));
  }

  std::vector<supervised_actor> children() const override {
    std::vector<supervised_actor> all{scheduler_, node_};
    all.insert(all.end(), connections_.begin(), connections_.end());
    return all;
  }

  void start_scheduler() {
    scheduler_ = spawn_scheduler(host, self_);
    if (node_) tell(scheduler_, node_joined{node_});
    watch(scheduler_.address(), [this](const caf::error& reason) {
      detach(restart("scheduler", reason, &daemon::start_scheduler));
    });
  }

  void start_node() {
    node_ = spawn_node(host, self_);
    tell(scheduler_, node_joined{node_});
    watch(node_.address(), [this](const caf::error& reason) {
      detach(restart("node", reason, &daemon::start_node));
    });
  }

  task<> restart(std::string kind, caf::error reason, void (daemon::*start)()) {
    co_await pause_before_restart(kind, reason);
    // Its children go first, so that what they still write reaches the store before it is read.
    co_await sleep_for(1ms);
    (this->*start)();
    co_return {};
  }

  task<> accept_clients(os::unique_fd listener) {
    event_loop::watcher waiting(host.loop, listener.get());
    auto wait = [&](std::coroutine_handle<> self) { waiting.when_readable(inside(self)); };
    for (;;) {
      co_await suspend(wait);
      os::unique_fd socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (socket) {
        auto tenant = access_.tenant_of(socket.get());
        admit(std::move(tenant), true, std::move(socket));
      } else if (errno != EAGAIN && errno != ECONNABORTED) {
        log::error("cannot accept a client", {{"cause", ::strerrordesc_np(errno)}});
        co_await sleep_for(1s);
      }
    }
  }

  void admit_remote_clients() {
    for (auto& [tenant, may_share_kernel, socket] : gateway_.take_arrivals())
      admit(tenant, may_share_kernel, std::move(socket));
  }

  void admit(result<std::string> tenant, bool may_share_kernel, os::unique_fd socket) {
    if (tenant && connections_of_[*tenant] >= max_connections_per_tenant) {
      tenant = fail(code::LIMIT, "you already have ", max_connections_per_tenant,
                    " connections to spaced");
    }
    if (!tenant) {
      os::link refused(std::move(socket), multiplexer::role::acceptor);
      refused.refuse(tenant.error());
      return refused.flush();
    }
    const relay_actor connection =
        spawn_connection(host, interface(self_), scheduler_, *tenant, may_share_kernel,
                         std::move(socket), *tenant == operator_tenant ? admin_access_ : nullptr);
    connections_.insert(connection);
    ++connections_of_[*tenant];
    watch(connection.address(), [this, connection, owner = *tenant](const caf::error& /*reason*/) {
      connections_.erase(connection);
      --connections_of_[owner];
    });
  }

  interface::pointer self_;
  const access_list& access_;
  remote::gateway& gateway_;
  local_scheduler scheduler_;
  local_node node_;
  std::shared_ptr<const pb::AdminAccess> admin_access_;
  std::set<relay_actor> connections_;
  std::map<std::string, size_t> connections_of_;
};

}  // namespace

local_daemon spawn_daemon(caf::actor_system& system, services& host, const access_list& access,
                          remote::gateway& gateway) {
  return spawn_actor<daemon>(system, host, &access, &gateway);
}

}  // namespace space
