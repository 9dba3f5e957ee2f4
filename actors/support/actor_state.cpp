#include "actors/support/actor_state.hpp"

#include "runtime/cluster/member.hpp"
#include "runtime/node/log.hpp"

namespace space {
struct continuation {
  callback work;
};
}  // namespace space

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::continuation)

namespace space {

/// Runs at once, frees itself at its end, and is known to its actor until then.
struct actor_state::root_task {
  struct promise_type {
    promise_type(actor_state& actor, const task<>& /*work*/) : owner(actor) {
      owner.tasks_.insert(handle());
    }
    ~promise_type() { owner.tasks_.erase(handle()); }
    promise_type(const promise_type&) = delete;
    promise_type& operator=(const promise_type&) = delete;

    std::coroutine_handle<> handle() {
      return std::coroutine_handle<promise_type>::from_promise(*this);
    }
    root_task get_return_object() const { return {}; }
    std::suspend_never initial_suspend() const noexcept { return {}; }
    std::suspend_never final_suspend() const noexcept { return {}; }
    void return_void() const {}
    void unhandled_exception() const { std::terminate(); }

    actor_state& owner;
  };
};

actor_state::actor_state(caf::scheduled_actor* self, services& shared, std::string kind)
    : host(shared), actor_(self), kind_(std::move(kind)) {
  self->set_default_handler(
      [](caf::scheduled_actor*, caf::message_view& message) -> caf::result<caf::message> {
        if (!message.content().match_elements<continuation>()) return caf::sec::unexpected_message;
        message.content().get_as<continuation>(0).work();
        return caf::message();
      });
  self->set_down_handler([this](caf::down_msg& down) { on_down(down); });
  // By default, a stray error would kill the actor.
  self->set_error_handler([this](caf::error& cause) {
    log::debug("a stray error", {{"actor", kind_}, {"cause", from_caf(cause).message}});
  });
}

actor_state::~actor_state() {
  for (const auto& [other, handler] : watched_) actor_->demonitor(other);
  for (const auto& [other, count] : remote_receivers_) actor_->demonitor(other);
}

void actor_state::cancel_tasks() {
  while (!tasks_.empty()) tasks_.begin()->destroy();
}

callback actor_state::inside(callback work) {
  return [address = actor_->address(), work = std::move(work)] {
    if (const auto alive = caf::actor_cast<caf::strong_actor_ptr>(address)) {
      alive->enqueue(
          caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, continuation{work}),
          nullptr);
    }
  };
}

actor_state::root_task actor_state::run_root(task<> work) {
  const result<> outcome = co_await work;
  if (!outcome)
    log::warning("a task failed", {{"actor", kind_}, {"cause", outcome.error().message}});
}

void actor_state::detach(task<> work) { run_root(std::move(work)); }

task<> actor_state::sleep_for(std::chrono::milliseconds time) {
  event_loop::timer timer(host.loop);
  auto start = [&](std::coroutine_handle<> self) {
    timer.set(std::chrono::steady_clock::now() + time, inside(self));
  };
  co_await suspend(start);
  co_return {};
}

result<> actor_state::check_lease(uint64_t epoch) const {
  if (!host.cluster || host.cluster->lease.holds(epoch)) return {};
  return fail(code::INTERRUPTED, "node ", host.settings.node_name,
              " has no lease, since it does not reach the cluster's database");
}

task<> actor_state::await_lease(uint64_t epoch) {
  while (!check_lease(epoch)) co_await sleep_for(50ms);
  co_return {};
}

// CAF fails the requests of a local actor that dies, but not those of a lost host.
caf::message_id actor_state::send_request(const caf::strong_actor_ptr& receiver,
                                          caf::message contents) {
  const caf::message_id id = actor_->new_request_id(caf::message_priority::normal);
  receiver->enqueue(actor_->ctrl(), id, std::move(contents), actor_->context());
  actor_->request_response_timeout(caf::duration(request_timeout), id);
  if (receiver->node() != actor_->node()) {
    const auto address = caf::actor_cast<caf::actor_addr>(receiver);
    if (!is_monitored(address)) actor_->monitor(receiver);
    remote_requests_[id.response_id()] = address;
    ++remote_receivers_[address];
  }
  return id.response_id();
}

void actor_state::forget_request(caf::message_id id) {
  actor_->clock().cancel_request_timeout(actor_, id);
  const auto request = remote_requests_.extract(id);
  if (!request || --remote_receivers_[request.mapped()] > 0) return;
  remote_receivers_.erase(request.mapped());
  if (!is_monitored(request.mapped())) actor_->demonitor(request.mapped());
}

void actor_state::on_down(const caf::down_msg& down) {
  if (remote_receivers_.erase(down.source) > 0) {
    std::erase_if(remote_requests_, [&](const auto& request) {
      if (request.second != down.source) return false;
      actor_->eq_impl(request.first, nullptr, nullptr, caf::error(caf::sec::request_receiver_down));
      return true;
    });
  }
  if (const auto watched = watched_.extract(down.source)) watched.mapped()(down.reason);
}

bool actor_state::is_monitored(const caf::actor_addr& other) const {
  return watched_.contains(other) || remote_receivers_.contains(other);
}

void actor_state::watch(const caf::actor_addr& other, exit_handler on_exit) {
  const bool was_monitored = is_monitored(other);
  if (!watched_.try_emplace(other, std::move(on_exit)).second || was_monitored) return;
  if (const auto alive = caf::actor_cast<caf::strong_actor_ptr>(other)) {
    actor_->monitor(alive);
  } else {
    actor_->eq_impl(caf::make_message_id(), nullptr, nullptr,
                    caf::down_msg{other, caf::exit_reason::unreachable});
  }
}

void actor_state::unwatch(const caf::actor_addr& other) {
  if (watched_.erase(other) > 0 && !is_monitored(other)) actor_->demonitor(other);
}

void actor_state::follow(const caf::actor_addr& supervisor) {
  watch(supervisor, [this](const caf::error& reason) {
    actor_->quit(reason ? reason : caf::exit_reason::user_shutdown);
  });
}

task<> actor_state::pause_before_restart(std::string kind, caf::error reason) {
  constexpr int free_restarts = 5;
  log::warning("restarting an actor", {{"kind", kind}, {"cause", from_caf(reason).message}});
  host.metrics.count_restart(kind);
  const steady_time now = std::chrono::steady_clock::now();
  quick_restarts_ = now - std::exchange(last_restart_, now) < 2s ? quick_restarts_ + 1 : 0;
  if (quick_restarts_ > free_restarts) co_await sleep_for(std::min(quick_restarts_, 50) * 20ms);
  co_return {};
}

task<pb::ActorStatus> actor_state::collect_status() {
  pb::ActorStatus status;
  status.set_id(actor_->id());
  status.set_kind(kind_);
  status.set_age_ms((std::chrono::steady_clock::now() - born_) / 1ms);
  describe(status);
  const std::vector<supervised_actor> below = children();
  for (const supervised_actor& child : below) {
    auto of_child = co_await ask<pb::ActorStatus>(child, pb::GetStatus());
    if (of_child) *status.add_children() = std::move(*of_child);
  }
  co_return status;
}

void actor_state::stop_actor(const pb::StopActor& request) {
  for (const supervised_actor& child : children()) {
    if (child && child.id() == request.id()) {
      caf::anon_send_exit(child, caf::exit_reason::kill);
    } else {
      tell(child, request);
    }
  }
}

task<std::unique_ptr<provisional>> turnstile::take_turn() {
  auto queue = [this](std::coroutine_handle<> self) { waiting_.push_back(self); };
  if (std::exchange(taken_, true)) co_await suspend(queue);
  co_return std::make_unique<provisional>([this] {
    taken_ = !waiting_.empty();
    if (!taken_) return;
    owner_.inside(waiting_.front())();
    waiting_.pop_front();
  });
}

}  // namespace space
