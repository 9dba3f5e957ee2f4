#include "actors/support/loop_scheduler.hpp"

#include <caf/actor_system_config.hpp>
#include <caf/detail/simple_actor_clock.hpp>
#include <caf/execution_unit.hpp>
#include <caf/resumable.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>
#include <thread>

namespace space {
namespace {

/// CAF's table of timeouts is not thread-safe, so each change is posted to the loop.
class loop_clock : public caf::detail::simple_actor_clock {
  using table = simple_actor_clock;

 public:
  explicit loop_clock(event_loop& loop) : loop_(loop), timer_(loop) {}

  void set_ordinary_timeout(time_point due, caf::abstract_actor* self, caf::atom_value type,
                            uint64_t id) override {
    change([=, this, alive = hold(self)] {
      table::set_ordinary_timeout(due, alive->get(), type, id);
    });
  }

  void set_multi_timeout(time_point due, caf::abstract_actor* self, caf::atom_value type,
                         uint64_t id) override {
    change(
        [=, this, alive = hold(self)] { table::set_multi_timeout(due, alive->get(), type, id); });
  }

  void set_request_timeout(time_point due, caf::abstract_actor* self, caf::message_id id) override {
    change([=, this, alive = hold(self)] { table::set_request_timeout(due, alive->get(), id); });
  }

  void cancel_ordinary_timeout(caf::abstract_actor* self, caf::atom_value type) override {
    change([this, what = ordinary_timeout_cancellation(self->id(), type)] { handle(what); });
  }

  void cancel_request_timeout(caf::abstract_actor* self, caf::message_id id) override {
    change([this, what = request_timeout_cancellation(self->id(), id)] { handle(what); });
  }

  void cancel_timeouts(caf::abstract_actor* self) override {
    change([this, what = timeouts_cancellation(self->id())] { handle(what); });
  }

  void schedule_message(time_point due, caf::strong_actor_ptr receiver,
                        caf::mailbox_element_ptr content) override {
    change([=, this, held = std::make_shared<caf::mailbox_element_ptr>(std::move(content))] {
      table::schedule_message(due, receiver, std::move(*held));
    });
  }

  void schedule_message(time_point due, caf::group target, caf::strong_actor_ptr sender,
                        caf::message content) override {
    change([=, this] { table::schedule_message(due, target, sender, content); });
  }

  void cancel_all() override {
    change([this] { table::cancel_all(); });
  }

 private:
  static caf::strong_actor_ptr hold(caf::abstract_actor* actor) { return actor->ctrl(); }

  template <class Edit>
  void change(Edit edit) {
    loop_.post([this, edit = std::move(edit)] {
      edit();
      wake_in_time();
    });
  }

  /// Leaves a timer that is early alone: setting it costs a system call.
  void wake_in_time() {
    if (schedule_.empty() || schedule_.begin()->first >= wakes_at_) return;
    wakes_at_ = schedule_.begin()->first;
    timer_.set(wakes_at_, [this] {
      wakes_at_ = time_point::max();
      trigger_expired_timeouts();
      wake_in_time();
    });
  }

  event_loop& loop_;
  event_loop::timer timer_;
  time_point wakes_at_ = time_point::max();
};

class loop_scheduler : public caf::scheduler::abstract_coordinator {
 public:
  loop_scheduler(caf::actor_system& system, event_loop& loop)
      : abstract_coordinator(system), loop_(loop), clock_(loop), unit_(system) {}

  void enqueue(caf::resumable* job) override {
    loop_.post([this, job] {
      constexpr size_t messages_per_turn = 64;
      if (job->resume(&unit_, messages_per_turn) == caf::resumable::resume_later)
        return enqueue(job);
      intrusive_ptr_release(job);
    });
  }

  caf::actor_clock& clock() noexcept override { return clock_; }

  void start() override {
    thread_ = std::thread([this] { loop_.run(); });
    abstract_coordinator::start();
  }

  void stop() override {
    stop_actors();
    clock_.cancel_all();
    loop_.post([this] { loop_.stop(); });
    thread_.join();
  }

 private:
  struct unit : caf::execution_unit {
    explicit unit(caf::actor_system& owner) : execution_unit(&owner) {}
    void exec_later(caf::resumable* job) override { system().scheduler().enqueue(job); }
  };

  event_loop& loop_;
  loop_clock clock_;
  unit unit_;
  std::thread thread_;
};

}  // namespace

void schedule_on(caf::actor_system_config& config, event_loop& loop) {
  config.module_factories.emplace_back(
      [&loop](caf::actor_system& system) { return new loop_scheduler(system, loop); });
}

}  // namespace space
