#include "runtime/cli/relay.hpp"

#include <chrono>

#include "runtime/cli/console.hpp"
#include "runtime/cli/output_queue.hpp"
#include "runtime/cli/signal_inbox.hpp"
#include "runtime/cli/terminal.hpp"
#include "runtime/os/fd.hpp"

namespace space::cli {
namespace {

using clock = std::chrono::steady_clock;

constexpr char detach_key = 0x1d;  // Ctrl-]

/// A command's exit comes behind its output. To see whether a signal killed it while our reader
/// is stalled, we take in more than the guest and the link can be holding.
constexpr size_t backlog_after_signal = 8 << 20;

/// How long the output of a command that our signal killed waits for a stalled reader.
constexpr auto patience_after_signal = std::chrono::seconds(1);

class relay_loop {
 public:
  relay_loop(command& running, const relay_options& options)
      : command_(running), options_(options), input_open_(options.forward_input) {
    if (options.control) signals_.emplace();
    command_.on_notice(say);
  }

  result<relay_end> run() {
    while (!left_early_) {
      collect_output();
      if (command_.reply() && (output_.empty() || reader_is_given_up())) break;
      SPACE_TRY(wait_and_move_bytes());
      if (signals_) handle_signals();
    }
    if (output_.write_error()) return failure(*output_.write_error());
    if (left_early_) return *left_early_;
    if (!command_.reply()->has_exit()) return relay_end{};
    return relay_end{command_.reply()->exit(), command_.reply()->exit().status()};
  }

 private:
  bool has_terminal() const {
    return options_.control && command_.started() && command_.started()->terminal();
  }

  void collect_output() {
    while (output_.empty() || (signalled_ && output_.queued_bytes() < backlog_after_signal)) {
      std::optional<output_chunk> chunk = command_.take_output();
      if (!chunk) return;
      output_.push(std::move(*chunk));
    }
  }

  bool reader_is_given_up() const {
    if (!signalled_ || command_.reply()->exit().reason() != pb::Exit::SIGNALLED) return false;
    signal_inbox::wake_soon();
    return clock::now() - last_progress_ > patience_after_signal;
  }

  result<> wait_and_move_bytes() {
    follow_terminal();
    std::array<pollfd, 3> ready{wanted_input(), output_.wanted(channel::output),
                                output_.wanted(channel::errors)};
    if (command_.reply()) {
      draining_ = true;
      ::poll(ready.data(), ready.size(), -1);
    } else {
      SPACE_TRY(command_.wait(ready));
    }
    const bool terminal_is_gone = raw_.active() && (ready[0].revents & POLLHUP) != 0;
    if (terminal_is_gone && detach_for_hangup()) return {};
    if (ready[0].revents != 0) forward_input();
    write_output(channel::output, ready[1].revents);
    write_output(channel::errors, ready[2].revents);
    return {};
  }

  /// Ours turns raw once the command is known to have a terminal and we are in the foreground.
  void follow_terminal() {
    if (!has_terminal() || raw_.active() || !input_is_terminal_) return;
    raw_.enter();
    if (raw_.active()) {
      send_size();
    } else {
      signal_inbox::wake_soon();
    }
  }

  pollfd wanted_input() const {
    const pollfd nothing{.fd = -1};
    if (!input_open_ || command_.reply() || !command_.has_input_room()) return nothing;
    if (input_is_terminal_ && !command_.started()) return nothing;
    if (input_is_terminal_ && in_background()) {
      signal_inbox::wake_soon();  // Nothing tells a running job that it is in the foreground now.
      return nothing;
    }
    return {.fd = STDIN_FILENO, .events = POLLIN};
  }

  void forward_input() {
    if (command_.reply() || !command_.has_input_room()) return;
    if (input_buffer_.empty()) input_buffer_ = bytes::allocate(max_data_bytes);
    const ssize_t count = ::read(STDIN_FILENO, input_buffer_.data(), input_buffer_.size());
    if (count < 0 && (errno == EINTR || errno == EAGAIN || in_background())) return;
    if (count <= 0) {
      // nohup leaves a stdin that is open only for writing.
      if (count < 0 && errno != EBADF) say(os::fail_errno("read stdin").value().message);
      input_open_ = false;
      command_.end_input();
      return;
    }
    bytes data = input_buffer_.first(count);
    input_buffer_ = input_buffer_.after(count);
    if (options_.detach_on_key && raw_.active() &&
        data.view().find(detach_key) != std::string::npos) {
      left_early_ = {.detached = true};
      return;
    }
    command_.queue_input(std::move(data));
  }

  void write_output(channel which, short revents) {
    if (revents == 0) return;
    const size_t queued = output_.queued_bytes();
    const bool still_open = output_.advance(which, revents);
    if (signalled_ && output_.queued_bytes() < queued) last_progress_ = clock::now();
    if (still_open) return;
    if (options_.control) {
      pb::Event event;
      event.set_close_output(static_cast<uint32_t>(which));
      send(event);
    } else if (which == channel::output) {
      left_early_ = {.status = signal_status(SIGPIPE)};
    }
  }

  void handle_signals() {
    const std::vector<int> signals = signal_inbox::take();
    if (std::exchange(suspending_, false)) suspend();
    for (const int signal : signals) {
      if (signal == SIGWINCH) {
        if (has_terminal()) send_size();
      } else if (signal == SIGTSTP) {
        // SIGTSTP would be discarded: the command's process group has no shell above it.
        send_signal(SIGSTOP);
        suspending_ = true;  // After one more wait, which sends that.
        signal_inbox::wake_soon();
      } else if (signal != SIGHUP || !detach_for_hangup()) {
        forward_signal(signal);
      }
    }
  }

  void forward_signal(int signal) {
    // With the command gone, only a stalled reader can be keeping us.
    if (draining_) left_early_ = {.status = signal_status(signal)};
    signalled_ = true;
    last_progress_ = clock::now();
    send_signal(signal);
  }

  void suspend() {
    raw_.leave();
    signal_inbox::suspend_process();
    send_signal(SIGCONT);
  }

  bool detach_for_hangup() {
    if (!options_.detach_on_hangup || !has_terminal()) return false;
    left_early_ = {.status = signal_status(SIGHUP), .detached = true};
    return true;
  }

  void send_signal(int signal) {
    pb::Event event;
    event.set_signal(signal);
    send(event);
  }

  void send_size() {
    pb::Event event;
    *event.mutable_resize() = terminal_size();
    send(event);
  }

  void send(const pb::Event& event) {
    if (!command_.reply()) command_.send(event);
  }

  command& command_;
  const relay_options& options_;
  std::optional<signal_inbox> signals_;
  raw_mode raw_;  // After `signals_`, so that it is restored while they cannot kill us.
  output_queue output_;

  bool input_open_;
  bool input_is_terminal_ = input_open_ && ::isatty(STDIN_FILENO) == 1;
  bytes input_buffer_;

  bool signalled_ = false;
  bool draining_ = false;  // The command has ended, and output is left to write.
  bool suspending_ = false;
  clock::time_point last_progress_;
  std::optional<relay_end> left_early_;
};

}  // namespace

result<relay_end> relay(command& running, const relay_options& options) {
  return relay_loop(running, options).run();
}

}  // namespace space::cli
