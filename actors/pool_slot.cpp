// A pool slot starts one sandbox ahead of need, and holds it until it is claimed.
#include "actors/local_interfaces.hpp"
#include "runtime/node/starter.hpp"

namespace space {
namespace {

class pool_slot : public actor_state {
 public:
  using interface = pool_slot_actor;

  pool_slot(interface::pointer self, services& shared, const caf::actor_addr& node, slot_kind kind)
      : actor_state(self, shared, "pool-slot"), kind_(std::move(kind)) {
    follow(node);
    detach(start());
  }

  interface::behavior_type behavior() {
    return {on_get_status(), on_stop_actor(), [this](await_ready) { return respond(ready()); },
            [this](claim_slot) { return respond(hand_over()); }};
  }

 private:
  void describe(pb::ActorStatus& status) const override {
    constexpr size_t digits = 12;
    const std::string of_template = stored_name_of(kind_.template_digest).substr(0, digits);
    status.set_name(concat(kind_.snapshot.empty() ? of_template : kind_.snapshot,
                           kind_.durable ? "" : " for runs",
                           kind_.backend == "native" ? "" : " in " + kind_.backend));
    status.set_state(starting_.is_free() ? "ready" : "starting");
  }

  task<> start() {
    const auto turn = co_await starting_.take_turn();
    sandbox_plan plan{"", kind_.template_digest, {}, kind_.durable};
    plan.limits.ParseFromString(kind_.limits);
    plan.cloned_from = kind_.snapshot;
    plan.has_files = !kind_.snapshot.empty();
    auto work = [&starter = *host.starter, backend = kind_.backend, plan] {
      return plan.has_files ? starter.launch(backend, plan) : starter.from_template(backend, plan);
    };
    workers& threads = plan.has_files                                     ? host.snapshots
                       : host.starter->has_startup(kind_.template_digest) ? host.startups
                       : kind_.backend == "native"                        ? host.requests
                                                                          : host.slow_starts;
    sandbox_ = co_await run_on(threads, work);
    co_return {};
  }

  /// Ready means that the guest has said hello, and so waits for its first command.
  task<pb::Done> ready() {
    {
      const auto turn = co_await starting_.take_turn();
      SPACE_CO_CHECK(sandbox_);
      auto work = [&host = host, sandbox = *sandbox_] { return host.starter->rehearse(*sandbox); };
      if (has_own_kernel(kind_.backend) && !is_claimed_) {
        SPACE_CO_CHECK(co_await run_on(host.slow_starts, work));
      }
    }
    channel_.emplace(host.loop, (*sandbox_)->channel.get());
    auto wait = [this](std::coroutine_handle<> self) { channel_->when_readable(inside(self)); };
    co_await suspend(wait);
    channel_.reset();
    co_return pb::Done();
  }

  task<shared_sandbox> hand_over() {
    is_claimed_ = true;
    co_await starting_.take_turn();
    channel_.reset();
    quit();
    co_return std::move(sandbox_);
  }

  slot_kind kind_;
  turnstile starting_{*this};
  bool is_claimed_ = false;
  result<shared_sandbox> sandbox_;
  std::optional<event_loop::watcher> channel_;
};

}  // namespace

slot_kind slot_kind::of(const services& host, const std::string& backend,
                        const std::string& template_digest, const pb::Limits& limits,
                        bool durable) {
  // A template's own command must be within the session's limits from its start.
  const pb::Limits initial =
      host.starter->has_startup(template_digest)
          ? limits
          : host.backends.named(backend).limits_to_start(limits, host.settings.default_limits());
  return {backend, template_digest, initial.SerializeAsString(), durable || backend != "native"};
}

pool_slot_actor spawn_pool_slot(services& host, const local_node& node, slot_kind kind) {
  return spawn_actor<pool_slot>(node.home_system(), host, node.address(), std::move(kind));
}

}  // namespace space
