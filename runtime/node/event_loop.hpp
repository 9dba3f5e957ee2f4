// Boost.Asio, behind declarations that are quick to compile.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

namespace space {

using callback = std::function<void()>;
using steady_time = std::chrono::steady_clock::time_point;

/// The one thread on which actors run and sockets are served. Nothing on it may block.
class event_loop {
 public:
  event_loop();
  ~event_loop();
  event_loop(const event_loop&) = delete;
  event_loop& operator=(const event_loop&) = delete;

  /// Any thread may call these two.
  void post(callback work);
  void stop();

  void run();

  /// Destroying or setting it cancels what was pending.
  class timer {
   public:
    explicit timer(event_loop& loop);
    ~timer();
    timer(const timer&) = delete;
    timer& operator=(const timer&) = delete;

    void set(steady_time when, callback work);
    void cancel();

   private:
    struct state;
    std::unique_ptr<state> state_;
  };

  /// Each wait fires once. It must be destroyed before its descriptor is closed.
  class watcher {
   public:
    watcher(event_loop& loop, int fd);
    ~watcher();
    watcher(const watcher&) = delete;
    watcher& operator=(const watcher&) = delete;

    void when_readable(callback work);
    void when_writable(callback work);

   private:
    struct state;
    std::unique_ptr<state> state_;
  };

 private:
  struct state;
  std::unique_ptr<state> state_;
};

/// Threads for what blocks. With one thread, work is done in the order given.
class workers {
 public:
  explicit workers(size_t threads);
  ~workers();
  workers(const workers&) = delete;
  workers& operator=(const workers&) = delete;

  void submit(callback work);

  /// Waits for all that was submitted. Nothing runs after that.
  void finish();

 private:
  struct state;
  std::unique_ptr<state> state_;
};

}  // namespace space
