#pragma once

#include <deque>

#include "guest/launch.hpp"
#include "guest/output_log.hpp"
#include "runtime/os/fd.hpp"
#include "runtime/os/poll_set.hpp"

namespace space::guest {

/// The guest's ends of one command's pipes or terminal. No call blocks.
class process_io {
 public:
  /// Also makes the command's ends, which stay open until `release_child_ends`.
  result<> open(const pb::Exec& request);
  standard_fds child_ends() const;
  void release_child_ends();

  void watch(os::poll_set& waits, bool may_read);

  /// `on_written` is called once the data has left the queue, also if nobody reads it.
  void queue_input(bytes data, std::function<void()> on_written);
  void end_input();
  uint64_t input_offset() const { return input_offset_; }
  size_t queued_input_bytes() const { return queued_bytes_; }

  void resize(const pb::Terminal& size) const;
  void close_output(channel which);

  /// For when the command has ended: takes what it wrote before, but does not wait for what it
  /// left running, and drops its input.
  void finish();

  bool has_open_output() const { return outputs_[0].fd || outputs_[1].fd; }
  bool is_terminal() const { return is_terminal_; }

  output_log log;

 private:
  struct output {
    os::unique_fd fd;
    bool widened = false;
  };
  struct input_piece {
    bytes data;
    std::function<void()> on_written;
  };

  result<> open_terminal(const pb::Terminal& size);
  size_t read_output(size_t index);
  void write_input();

  bool is_terminal_ = false;
  std::array<os::unique_fd, 3> child_ends_;
  std::array<output, 2> outputs_;
  os::unique_fd input_;
  std::deque<input_piece> queue_;
  size_t queued_bytes_ = 0;
  uint64_t input_offset_ = 0;
  std::optional<uint64_t> ended_at_offset_;  // A terminal takes more input after its end.
  bool input_ended_ = false;
  bool input_widened_ = false;
  char last_input_ = '\n';
};

}  // namespace space::guest
