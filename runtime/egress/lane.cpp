#include "runtime/egress/lane.hpp"

namespace space::egress {

callback lane::waker(std::shared_ptr<parking> place) {
  return [self = weak_from_this(), place = std::move(place)] {
    if (const auto alive = self.lock()) alive->wake(place);
  };
}

callback lane::remote_waker(std::shared_ptr<parking> place) {
  return [&on = loop, wake = waker(std::move(place))] { on.post(wake); };
}

void lane::wake(std::shared_ptr<parking> place) {
  place->has_happened = true;
  if (!place->waiter) return;
  ready_.push_back(std::move(place));
  if (!std::exchange(turn_is_due_, true))
    loop.post([self = shared_from_this()] { self->take_turn(); });
}

void lane::take_turn() {
  const steady_time end = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
  // Those that yield come after the loop has looked at its sockets again.
  for (size_t left = ready_.size(); left > 0 && std::chrono::steady_clock::now() < end; --left) {
    const std::shared_ptr<parking> next = std::move(ready_.front());
    ready_.pop_front();
    if (next->waiter && next->has_happened) std::exchange(next->waiter, nullptr).resume();
  }
  turn_is_due_ = !ready_.empty();
  if (turn_is_due_) loop.post([self = shared_from_this()] { self->take_turn(); });
}

task<> lane::yield() {
  const auto place = std::make_shared<parking>();
  loop.post(waker(place));
  co_await parking::wait(*place);
  co_return {};
}

task<> lane::sleep_for(std::chrono::milliseconds time) {
  const auto place = std::make_shared<parking>();
  event_loop::timer timer(loop);
  timer.set(std::chrono::steady_clock::now() + time, waker(place));
  co_await parking::wait(*place);
  co_return {};
}

task<> lane::await_lease() {
  while (is_fenced()) co_await sleep_for(std::chrono::milliseconds(100));
  co_return {};
}

}  // namespace space::egress
