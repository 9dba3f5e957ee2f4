// Coroutines for actors and connections, so that a lifecycle reads from top to bottom.
//
// GCC 12 destroys a lambda or a braced aggregate twice if it is a temporary in a co_await
// expression. Give those a name first.
#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

#include "messages/result.hpp"

namespace space {

/// Starts when awaited, and yields a `result<T>`. Destroying it destroys all that it awaits.
template <class T = void>
class [[nodiscard]] task {
 public:
  struct promise_type {
    std::optional<result<T>> outcome;
    std::coroutine_handle<> waiter = std::noop_coroutine();

    struct resume_waiter : std::suspend_always {
      std::coroutine_handle<> await_suspend(
          std::coroutine_handle<promise_type> self) const noexcept {
        return self.promise().waiter;
      }
    };

    task get_return_object() {
      return task(std::coroutine_handle<promise_type>::from_promise(*this));
    }
    std::suspend_always initial_suspend() const noexcept { return {}; }
    resume_waiter final_suspend() const noexcept { return {}; }
    void return_value(result<T> value) { outcome = std::move(value); }
    void unhandled_exception() const { std::terminate(); }
  };

  task(task&& other) noexcept : frame_(std::exchange(other.frame_, nullptr)) {}
  task& operator=(task&&) = delete;
  ~task() {
    if (frame_) frame_.destroy();
  }

  /// Runs it until it first suspends. Then `resume_when_done` takes the place of co_await.
  void start() { frame_.resume(); }
  void resume_when_done(std::coroutine_handle<> waiter) { frame_.promise().waiter = waiter; }
  bool is_done() const { return frame_.done(); }

  bool await_ready() const { return false; }
  std::coroutine_handle<> await_suspend(std::coroutine_handle<> waiter) {
    frame_.promise().waiter = waiter;
    return frame_;
  }
  result<T> await_resume() {
    return std::move(frame_.promise().outcome).value();
  }  // NOLINT(*optional*)

 private:
  explicit task(std::coroutine_handle<promise_type> frame) : frame_(frame) {}

  std::coroutine_handle<promise_type> frame_;
};

/// `co_await suspend(start)` calls `start` with the suspended coroutine, to be resumed later.
template <class Start>
struct suspension : std::suspend_always {
  explicit suspension(Start& on_suspend) : start(on_suspend) {}
  void await_suspend(std::coroutine_handle<> self) const { start(self); }
  Start& start;
};

template <class Start>
suspension<Start> suspend(Start& start) {
  return suspension<Start>(start);
}

}  // namespace space

/// SPACE_TRY for coroutines, as statements: the first checks, the second also declares `name`.
#define SPACE_CO_CHECK(...)                           \
  if (auto space_tried = (__VA_ARGS__); !space_tried) \
  co_return ::space::failure(space_tried.error())

#define SPACE_CO_TRY(name, ...)                                        \
  auto name##_tried = (__VA_ARGS__);                                   \
  if (!name##_tried) co_return ::space::failure(name##_tried.error()); \
  auto& name = *name##_tried /* NOLINT(bugprone-macro-parentheses) */
