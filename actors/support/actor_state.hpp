// What every actor of spaced is made of. All that is particular to CAF 0.17 is in this folder.
#pragma once

#include <caf/actor_cast.hpp>
#include <caf/send.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <deque>
#include <map>
#include <set>

#include "messages/actors.hpp"
#include "runtime/node/services.hpp"
#include "runtime/node/task.hpp"

namespace space {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

/// A peer that dies fails its requests at once, so this only catches one that hangs.
constexpr auto request_timeout = 5min;

/// The base of an actor's state. It is destroyed when the actor exits, and with it every coroutine
/// and callback that was still to run.
class actor_state {
 public:
  actor_state(caf::scheduled_actor* self, services& shared, std::string kind);
  virtual ~actor_state();
  actor_state(const actor_state&) = delete;
  actor_state& operator=(const actor_state&) = delete;

  void cancel_tasks();

  /// A callback for any thread, which has `work` run inside this actor if that still lives.
  callback inside(callback work);

  /// Runs a task to its end. A failure is logged.
  void detach(task<> work);

  /// Runs `work`, which returns a `result`, on another thread. It may outlive the actor, so it
  /// must own all that it uses, or borrow it from `services`.
  template <class Work>
  auto run_on(workers& threads, Work& work) -> task<typename decltype(work())::value_type> {
    auto outcome = std::make_shared<std::optional<decltype(work())>>();
    auto start = [&](std::coroutine_handle<> self) {
      threads.submit([work = std::move(work), outcome, resume = inside(self),
                      owner = std::weak_ptr(alive_)]() mutable {
        if (owner.expired()) return;  // Its successor may have decided otherwise since.
        *outcome = work();
        resume();
      });
    };
    co_await suspend(start);
    co_return std::move(*outcome).value();  // NOLINT(*optional*)
  }

  /// Starts `work` now, so that it runs beside what the caller does before it awaits the result.
  template <class T>
  task<T> begin(task<T> work) {
    auto meeting = std::make_shared<rendezvous<T>>();
    detach(run_ahead(std::move(work), meeting));
    return meet(std::move(meeting));
  }

  task<> sleep_for(std::chrono::milliseconds time);

  /// In a cluster, waits while that lease has lapsed. If it is revoked, the node ends the actor.
  task<> await_lease(uint64_t epoch);
  result<> check_lease(uint64_t epoch) const;

  template <class Reply, class Handle, class... Parts>
  task<Reply> ask(Handle receiver, Parts... parts) {
    static_assert(std::is_same_v<caf::response_type_t<typename Handle::signatures, Parts...>,
                                 caf::detail::type_list<Reply>>,
                  "the receiver's interface has no such request and reply");
    result<Reply> outcome = fail(code::INTERRUPTED, "an actor of the node is restarting");
    if (!receiver) co_return outcome;
    auto start = [&](std::coroutine_handle<> self) {
      const caf::message_id id = send_request(caf::actor_cast<caf::strong_actor_ptr>(receiver),
                                              caf::make_message(std::move(parts)...));
      const auto finish = [this, id, self, &outcome](result<Reply> answer) {
        forget_request(id);
        outcome = std::move(answer);
        self.resume();
      };
      actor_->add_multiplexed_response_handler(
          id, {[finish](Reply& reply) { finish(std::move(reply)); },
               [finish](caf::error& cause) { finish(failure(from_caf(cause))); }});
    };
    co_await suspend(start);
    co_return outcome;
  }

  template <class Handle, class... Parts>
  void tell(const Handle& receiver, Parts... parts) {
    if (receiver) caf::anon_send(receiver, std::move(parts)...);
  }

  /// Answers the current request with what the task yields, or with an error if we die first.
  template <class Reply>
  caf::typed_response_promise<Reply> respond(task<Reply> work) {
    auto promise = actor_->make_response_promise<caf::typed_response_promise<Reply>>();
    detach(deliver(promise, std::move(work)));
    return promise;
  }

  /// Calls `on_exit` once `other` has exited. One handler for each actor: a second is ignored.
  using exit_handler = std::function<void(const caf::error& reason)>;
  void watch(const caf::actor_addr& other, exit_handler on_exit);
  void unwatch(const caf::actor_addr& other);

  /// An actor never outlives its supervisor.
  void follow(const caf::actor_addr& supervisor);

  /// Exits once the current handler returns: normally, or with the reason that watchers will see.
  void quit() { actor_->quit(); }
  void quit(const error& reason) { actor_->quit(to_caf(reason)); }

  /// Logs and counts a child's death. The pause grows when children keep dying.
  task<> pause_before_restart(std::string kind, caf::error reason);

  // The two handlers of `supervised_actor`.
  auto on_get_status() {
    return [this](const pb::GetStatus&) { return respond(collect_status()); };
  }
  auto on_stop_actor() {
    return [this](const pb::StopActor& request) { stop_actor(request); };
  }

  services& host;

 protected:
  virtual void describe(pb::ActorStatus& status) const = 0;
  virtual std::vector<supervised_actor> children() const { return {}; }

 private:
  struct root_task;
  root_task run_root(task<> work);

  template <class T>
  struct rendezvous {
    std::optional<result<T>> outcome;
    std::coroutine_handle<> waiter;
  };

  template <class T>
  task<> run_ahead(task<T> work, std::shared_ptr<rendezvous<T>> meeting) {
    meeting->outcome = co_await work;
    if (meeting->waiter) inside(meeting->waiter)();
    co_return {};
  }

  template <class T>
  static task<T> meet(std::shared_ptr<rendezvous<T>> meeting) {
    auto wait = [&](std::coroutine_handle<> self) { meeting->waiter = self; };
    if (!meeting->outcome) co_await suspend(wait);
    co_return std::move(meeting->outcome).value();  // NOLINT(*optional*)
  }

  template <class Reply>
  static task<> deliver(caf::typed_response_promise<Reply> promise, task<Reply> work) {
    const provisional unanswered([&] {
      if (promise.pending()) promise.deliver(caf::error(caf::sec::request_receiver_down));
    });
    result<Reply> outcome = co_await work;
    outcome ? promise.deliver(std::move(*outcome)) : promise.deliver(to_caf(outcome.error()));
    co_return {};
  }

  caf::message_id send_request(const caf::strong_actor_ptr& receiver, caf::message contents);
  void forget_request(caf::message_id id);
  void on_down(const caf::down_msg& down);
  bool is_monitored(const caf::actor_addr& other) const;
  task<pb::ActorStatus> collect_status();
  void stop_actor(const pb::StopActor& request);

  caf::scheduled_actor* actor_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  std::string kind_;
  std::set<std::coroutine_handle<>> tasks_;
  std::map<caf::actor_addr, exit_handler> watched_;
  std::map<caf::message_id, caf::actor_addr> remote_requests_;
  std::map<caf::actor_addr, size_t> remote_receivers_;  // With how many of those each has.
  steady_time born_ = std::chrono::steady_clock::now();
  steady_time last_restart_;
  int quick_restarts_ = 0;
};

template <class T>
caf::result<T> to_response(result<T> outcome) {
  if (outcome) return std::move(*outcome);
  return to_caf(outcome.error());
}

/// Lets one task of an actor through at a time, in order.
class turnstile {
 public:
  explicit turnstile(actor_state& owner) : owner_(owner) {}

  /// The turn lasts as long as what this yields.
  task<std::unique_ptr<provisional>> take_turn();
  bool is_free() const { return !taken_; }

 private:
  actor_state& owner_;
  bool taken_ = false;
  std::deque<std::coroutine_handle<>> waiting_;
};

/// The CAF actor around a `State`, which names its `interface` and makes its `behavior()`.
template <class State>
class stateful : public State::interface::base {
  using base = typename State::interface::base;

 public:
  using factory = std::function<std::unique_ptr<State>(typename State::interface::pointer)>;

  stateful(caf::actor_config& config, factory make) : base(config), make_(std::move(make)) {}

  typename base::behavior_type make_behavior() override {
    state_ = std::exchange(make_, nullptr)(this);
    return state_->behavior();
  }

  void on_exit() override {
    if (state_) state_->cancel_tasks();
    state_.reset();
  }

 private:
  factory make_;
  std::unique_ptr<State> state_;
};

template <class State, class... Arguments>
typename State::interface spawn_actor(caf::actor_system& system, services& host,
                                      Arguments... arguments) {
  typename stateful<State>::factory make = [&host, ... arguments =
                                                       std::move(arguments)](auto* self) mutable {
    return std::make_unique<State>(self, host, std::move(arguments)...);
  };
  return system.spawn<stateful<State>>(std::move(make));
}

}  // namespace space
