// An audit feed streams one session's log to a client, and may follow it as it grows.
#include "actors/node_audit.hpp"
#include "actors/send_window.hpp"
#include "runtime/audit/journal.hpp"

namespace space {
namespace {

class audit_feed : public actor_state {
 public:
  using interface = relay_actor;

  audit_feed(interface::pointer self, services& shared, const caf::actor_addr& node,
             std::string tenant, pb::ReadAudit request, stream_end client)
      : actor_state(self, shared, "audit-feed"),
        tenant_(std::move(tenant)),
        request_(std::move(request)),
        client_(*this, std::move(client)) {
    follow(node);
    detach(run());
  }

  interface::behavior_type behavior() {
    return {on_get_status(), on_stop_actor(),
            [this](const frame& arrived) { client_.on_frame(arrived); }};
  }

 private:
  void describe(pb::ActorStatus& status) const override {
    status.set_name(request_.session());
    status.set_state(concat("after record ", request_.after_sequence()));
  }

  task<> run() {
    client_.close(co_await relay());
    co_return {};
  }

  task<> relay() {
    const callback on_growth = inside([this] {
      has_grown_ = true;
      if (waiter_) std::exchange(waiter_, nullptr).resume();
    });
    const auto watching = host.audit.watch(request_.session(), on_growth);
    event_loop::timer poll(host.loop);
    auto growth = [this](std::coroutine_handle<> self) { waiter_ = self; };
    auto settle = [&logs = host.audit, tenant = tenant_, id = request_.session()] {
      return logs.settle(tenant, id);
    };
    const result<> settled = co_await run_on(host.audit.readers(), settle);
    uint64_t goal = UINT64_MAX;  // So that a busy log does not keep its reader for ever.
    for (;;) {
      co_await client_.await_room();
      has_grown_ = false;
      auto read = [&logs = host.audit, tenant = tenant_, request = request_] {
        return logs.read(tenant, request.session(), request.after_sequence());
      };
      SPACE_CO_TRY(page, co_await run_on(host.audit.readers(), read));
      request_.set_after_sequence(page.last_sequence);
      if (!page.records.empty()) client_.send(bytes::copy_of(page.records));
      goal = request_.follow() ? page.end_sequence : std::min(goal, page.end_sequence);
      if (page.last_sequence < goal) continue;
      if (page.has_ended || !request_.follow()) co_return request_.follow() ? result<>() : settled;
      // Another node may come to write it.
      if (host.cluster) poll.set(std::chrono::steady_clock::now() + 1s, on_growth);
      if (!has_grown_) co_await suspend(growth);
    }
  }

  std::string tenant_;
  pb::ReadAudit request_;
  send_window client_;
  bool has_grown_ = false;
  std::coroutine_handle<> waiter_;
};

}  // namespace

relay_actor spawn_audit_feed(services& host, const local_node& node, std::string tenant,
                             pb::ReadAudit request, stream_end client) {
  return spawn_actor<audit_feed>(node.home_system(), host, node.address(), std::move(tenant),
                                 std::move(request), std::move(client));
}

}  // namespace space
