#include "runtime/node/event_loop.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>

namespace space {
namespace {

namespace asio = boost::asio;

auto unless_cancelled(callback work) {
  return [work = std::move(work)](const boost::system::error_code& problem) {
    if (problem != asio::error::operation_aborted) work();
  };
}

/// From Linux 6.12, a thread with a short time slice runs as soon as it wakes, though no more
/// often.
void ask_for_short_slices() {
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice_ns, deadline_ns, period_ns;
  } wish{.size = sizeof wish,
         .policy = static_cast<uint32_t>(::sched_getscheduler(0)),
         .nice = ::getpriority(PRIO_PROCESS, 0),
         .slice_ns = 100'000};
  ::syscall(SYS_sched_setattr, 0, &wish, 0);
}

}  // namespace

struct event_loop::state {
  asio::io_context context{1};
};

event_loop::event_loop() : state_(std::make_unique<state>()) {}
event_loop::~event_loop() = default;

void event_loop::post(callback work) { asio::post(state_->context, std::move(work)); }
void event_loop::stop() { state_->context.stop(); }

void event_loop::run() {
  ask_for_short_slices();
  const auto even_when_idle = asio::make_work_guard(state_->context);
  state_->context.run();
}

struct event_loop::timer::state : asio::steady_timer {
  using asio::steady_timer::steady_timer;
};

event_loop::timer::timer(event_loop& loop)
    : state_(std::make_unique<state>(loop.state_->context)) {}
event_loop::timer::~timer() = default;

void event_loop::timer::set(steady_time when, callback work) {
  state_->expires_at(when);
  state_->async_wait(unless_cancelled(std::move(work)));
}

void event_loop::timer::cancel() { state_->cancel(); }

struct event_loop::watcher::state : asio::posix::stream_descriptor {
  using asio::posix::stream_descriptor::stream_descriptor;
};

event_loop::watcher::watcher(event_loop& loop, int fd)
    : state_(std::make_unique<state>(loop.state_->context, fd)) {}

event_loop::watcher::~watcher() { state_->release(); }

void event_loop::watcher::when_readable(callback work) {
  state_->async_wait(state::wait_read, unless_cancelled(std::move(work)));
}

void event_loop::watcher::when_writable(callback work) {
  state_->async_wait(state::wait_write, unless_cancelled(std::move(work)));
}

struct workers::state : asio::thread_pool {
  using asio::thread_pool::thread_pool;
};

workers::workers(size_t threads) : state_(std::make_unique<state>(threads)) {}
workers::~workers() = default;

void workers::submit(callback work) { asio::post(*state_, std::move(work)); }
void workers::finish() { state_->join(); }

}  // namespace space
