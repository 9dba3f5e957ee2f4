// How the coroutines of connections wait, and take turns on a thread.
#pragma once

#include <deque>

#include "runtime/node/event_loop.hpp"
#include "runtime/node/task.hpp"

namespace space::egress {

/// Where one coroutine waits for one thing. It is safe to destroy the coroutine meanwhile.
struct parking {
  std::coroutine_handle<> waiter;
  bool has_happened = false;

  class wait {
   public:
    explicit wait(parking& place) : place_(place) {}
    ~wait() { place_.waiter = nullptr; }
    wait(const wait&) = delete;
    wait& operator=(const wait&) = delete;

    bool await_ready() const { return place_.has_happened; }
    void await_suspend(std::coroutine_handle<> self) { place_.waiter = self; }
    void await_resume() { place_.has_happened = false; }

   private:
    parking& place_;
  };
};

inline task<> until_happened(parking& place) {
  co_await parking::wait(place);
  co_return {};
}

/// The work of one party, such as a sandbox, on one thread. Lanes take turns of about a
/// millisecond, so thousands of busy connections in one delay another no more than one would.
/// Make it with make_shared, and use it only on its loop's thread.
class lane : public std::enable_shared_from_this<lane> {
 public:
  explicit lane(event_loop& on) : loop(on) {}

  /// What ends a wait at `place`. Only the second may be called on another thread.
  callback waker(std::shared_ptr<parking> place);
  callback remote_waker(std::shared_ptr<parking> place);

  task<> yield();
  task<> sleep_for(std::chrono::milliseconds time);

  /// Its connections hold much memory, and so each may take only a little more.
  bool is_crowded() const { return held_bytes > 16 << 20; }

  /// Then nothing may be sent. It passes, or else the connections are ended.
  bool is_fenced() const { return holds_lease && !holds_lease(); }
  task<> await_lease();

  event_loop& loop;
  std::function<bool()> holds_lease;  // Only in a cluster.
  size_t held_bytes = 0;

 private:
  void wake(std::shared_ptr<parking> place);
  void take_turn();

  std::deque<std::shared_ptr<parking>> ready_;
  bool turn_is_due_ = false;
};

/// One part of a sum, for as long as it lives.
class share {
 public:
  explicit share(size_t& sum, size_t amount = 0) : sum_(sum) { set(amount); }
  ~share() { set(0); }
  share(const share&) = delete;
  share& operator=(const share&) = delete;

  void set(size_t amount) { sum_ = sum_ - std::exchange(amount_, amount) + amount; }

 private:
  size_t& sum_;
  size_t amount_ = 0;
};

/// For tasks that have been started.
template <class... Tasks>
task<> until_any_is_done(Tasks&... running) {
  auto wait = [&](std::coroutine_handle<> self) { (running.resume_when_done(self), ...); };
  if (!(running.is_done() || ...)) co_await suspend(wait);
  (running.resume_when_done(std::noop_coroutine()), ...);
  co_return {};
}

/// What `work` yields, or the error INTERRUPTED.
template <class T>
task<T> in_time(lane& home, std::chrono::milliseconds limit, task<T> work) {
  work.start();
  if (work.is_done()) co_return work.await_resume();
  task<> alarm = home.sleep_for(limit);
  alarm.start();
  co_await until_any_is_done(work, alarm);
  if (work.is_done()) co_return work.await_resume();
  co_return failure(error{code::INTERRUPTED, "it timed out", ETIMEDOUT});
}

}  // namespace space::egress
