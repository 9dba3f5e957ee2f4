#include "guest/process.hpp"

#include <csignal>

#include "guest/process_tree.hpp"
#include "runtime/os/units.hpp"

namespace space::guest {
namespace {

using namespace std::chrono_literals;

constexpr size_t background_log_bytes = 16 * mebibyte;
constexpr size_t foreground_log_bytes = 2 * stream_window;  // Covers all that can be in flight.
constexpr auto reader_patience = 60s;
constexpr auto kill_interval = 10ms;
constexpr auto kill_patience = 3s;  // A frozen process, or one stuck in the kernel, dies later.
constexpr int max_start_attempts = 3;
constexpr size_t max_listed_argv_bytes = 2048;

}  // namespace

process::process(uint64_t id, pb::Exec request, shepherd_pool& shepherds)
    : shepherds_(shepherds),
      token_(request.token()),
      is_background_(request.detach()),
      is_transfer_(request.has_transfer()),
      oom_kills_before_(request.oom_kills_before()) {
  info_.set_id(id);
  info_.set_started_unix_ms(unix_ms_now());
  info_.set_terminal(request.has_terminal());
  info_.set_tag(request.tag().substr(0, max_listed_argv_bytes));
  size_t room = max_listed_argv_bytes - info_.tag().size();
  for (const std::string& argument : request.argv()) {
    info_.add_argv(argument.substr(0, room));
    if (argument.size() + 1 >= room) break;
    room -= argument.size() + 1;
  }
  if (request.timeout_ms() > 0) {
    deadline_ = os::clock::now() + std::chrono::milliseconds(request.timeout_ms());
  }
  if (const auto opened = io.open(request); !opened) {
    end(not_started(opened.error().message));
    return;
  }
  request_ = std::move(request);
  start();
}

// The workload may have killed an idle shepherd a moment ago, hence the further attempts.
void process::start() {
  std::string why = "its parent process was killed before it could start";
  while (request_ && attempts_++ < max_start_attempts) {
    auto taken = shepherds_.take();
    const auto sent = taken ? (*taken)->run(*request_, io.child_ends()) : failure(taken.error());
    if (sent) {
      shepherd_ = std::move(*taken);
      return;
    }
    why = sent.error().message;
  }
  end(not_started(why));
}

void process::advance(os::poll_set& waits, os::clock::time_point now) {
  if (deadline_ && now >= *deadline_) {
    deadline_.reset();
    read_reports();
    if (!info_.has_exit()) kill(pb::Exit::TIMED_OUT);
  }
  if (killing_) continue_killing(*killing_, waits, now);
  if (release_at_ && now >= *release_at_) release();
  if (deadline_) waits.wake_by(*deadline_);
  if (release_at_) waits.wake_by(*release_at_);

  if (shepherd_) waits.watch(shepherd_->fd(), POLLIN, [this] { read_reports(); });
  const bool reader_keeps_up = !held_at_ || *held_at_ >= io.log.end();
  if (reader_keeps_up) io.log.trim(is_background_ ? background_log_bytes : foreground_log_bytes);
  io.watch(waits, reader_keeps_up);
}

void process::read_reports() {
  while (shepherd_) {
    const auto report = shepherd_->next_report();
    if (!report) return;
    on_report(*report);
  }
}

void process::on_report(const shepherd_report& report) {
  using enum shepherd_report::kind;
  switch (report.what) {
    case forked:
      info_.set_pid(report.pid);
      if (!request_ || !is_reported_as_running(*request_)) has_started_ = true;
      request_.reset();
      io.release_child_ends();
      for (const int signal : std::exchange(early_signals_, {})) signal_group(signal);
      break;
    case running:
      has_started_ = true;
      break;
    case ended:
      if (!killing_) end(report.exit);
      break;
    case idle:
      shepherds_.give_back(std::move(shepherd_));
      break;
    case gone:
      shepherd_.reset();
      if (request_ && !killing_) return start();
      lost_shepherd_ = has_started_ = true;
      break;
  }
}

void process::on_orphan_ended(pid_t pid, const pb::Exit& exit) {
  if (info_.has_exit()) return;
  if (info_.pid() == 0 || info_.pid() == pid) read_reports();
  if (info_.pid() == pid && !killing_) end(exit);
}

void process::end(pb::Exit exit) {
  if (info_.has_exit()) return;
  exit.set_oom_kills_before(oom_kills_before_);
  *info_.mutable_exit() = std::move(exit);
  request_.reset();
  deadline_.reset();
  io.finish();
  final_offset_ = io.log.end();
  ended_at_ = os::clock::now();
}

std::vector<pid_t> process::tree_tops() const {
  if (shepherd_) return children_of(shepherd_->pid());
  return lost_shepherd_ ? shepherds_.strays() : std::vector<pid_t>();
}

void process::signal_group(int signal) {
  constexpr size_t max_early_signals = 64;
  if (info_.has_exit()) return;
  if (info_.pid() != 0) {
    ::kill(-info_.pid(), signal);
  } else if (early_signals_.size() < max_early_signals) {
    early_signals_.push_back(signal);
  }
}

void process::signal_descendants(int signal) {
  signal_tree([this] { return tree_tops(); }, signal);
}

void process::kill(pb::Exit::Reason reason) {
  const auto now = os::clock::now();
  if (!killing_) killing_ = {reason, now + kill_patience, now};
}

void process::continue_killing(kill_in_progress& killing, os::poll_set& waits,
                               os::clock::time_point now) {
  const bool is_empty = !shepherd_ && tree_tops().empty();
  if (!is_empty && now >= killing.repeat_at) {
    kill_tree([this] { return tree_tops(); });
    killing.repeat_at = os::clock::now() + kill_interval;
  }
  if (!is_empty && now < killing.give_up_at) return waits.wake_by(killing.repeat_at);
  // A frozen shepherd would start the command once it is thawed.
  if (shepherd_ && info_.pid() == 0) ::kill(shepherd_->pid(), SIGKILL);
  pb::Exit exit = exit_of_child(CLD_KILLED, SIGKILL);
  exit.set_reason(killing.reason);
  if (killing.reason == pb::Exit::TIMED_OUT) exit.set_status(124);
  killing_.reset();
  end(std::move(exit));
  waits.wake_by(now);  // So that those who wait for the end hear of it.
}

void process::hold_at(uint64_t offset) {
  held_at_ = offset;
  release_at_.reset();
}

void process::expect_reader_back() { release_at_ = os::clock::now() + reader_patience; }

void process::release() {
  // A slow reader's reply leaves only now, and may yet be lost.
  if (info_.has_exit() && is_held()) ended_at_ = os::clock::now();
  held_at_.reset();
  release_at_.reset();
  if (info_.has_exit() || is_background_) return;
  // Its client is gone, as if the other end of a pipe had closed. A terminal can be attached again.
  is_background_ = !is_transfer_;
  if (is_transfer_) io.close_output(channel::output);
  if (!io.is_terminal()) io.end_input();
}

}  // namespace space::guest
