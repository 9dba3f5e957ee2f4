#include "guest/process_io.hpp"

#include <sys/ioctl.h>

#include "runtime/os/files.hpp"

namespace space::guest {
namespace {

constexpr size_t default_pipe_bytes = 64 << 10;

size_t readable_bytes(int fd) {
  int count = 0;
  return ::ioctl(fd, FIONREAD, &count) == 0 ? count : 0;
}

/// A pipe that fills up gets room for whole frames, which means fewer wake-ups.
void widen(int pipe) { ::fcntl(pipe, F_SETPIPE_SZ, max_data_bytes); }

}  // namespace

result<> process_io::open(const pb::Exec& request) {
  if (request.has_terminal()) {
    SPACE_TRY(open_terminal(request.terminal()));
  } else {
    os::pipe_ends pipe = SPACE_TRY(os::make_pipe());
    child_ends_[0] = std::move(pipe.read);
    input_ = std::move(pipe.write);
    if (!request.no_input()) SPACE_TRY(os::set_nonblocking(input_.get()));
    for (size_t index = 0; index < outputs_.size(); ++index) {
      pipe = SPACE_TRY(os::make_pipe());
      SPACE_TRY(os::set_nonblocking(pipe.read.get()));
      outputs_[index].fd = std::move(pipe.read);
      child_ends_[index + 1] = std::move(pipe.write);
    }
  }
  if (request.no_input()) end_input();
  return {};
}

result<> process_io::open_terminal(const pb::Terminal& size) {
  is_terminal_ = true;
  input_ = SPACE_TRY(os::open_at(AT_FDCWD, "/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK, 0,
                                 RESOLVE_NO_SYMLINKS));
  const int unlocked = 0;
  SPACE_SYS(::ioctl(input_.get(), TIOCSPTLCK, &unlocked), "unlock a terminal");
  // Asking the master for its peer uses no path that the workload could swap (CVE-2025-52565).
  child_ends_[0] = SPACE_FD(::ioctl(input_.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC),
                            "open a terminal");
  outputs_[0].fd = SPACE_FD(::fcntl(input_.get(), F_DUPFD_CLOEXEC, 0), "open a terminal");
  resize(size);
  return {};
}

standard_fds process_io::child_ends() const {
  const int first = child_ends_[0].get();
  if (is_terminal_) return {first, first, first};
  return {first, child_ends_[1].get(), child_ends_[2].get()};
}

void process_io::release_child_ends() {
  // A terminal that nobody holds reads as ended, though the command may yet open /dev/tty.
  if (!is_terminal_) child_ends_ = {};
}

void process_io::watch(os::poll_set& waits, bool may_read) {
  if (input_ && !queue_.empty()) waits.watch(input_.get(), POLLOUT, [this] { write_input(); });
  for (size_t index = 0; may_read && index < outputs_.size(); ++index) {
    if (outputs_[index].fd) {
      waits.watch(outputs_[index].fd.get(), POLLIN, [this, index] { read_output(index); });
    }
  }
}

size_t process_io::read_output(size_t index) {
  output& source = outputs_[index];
  if (!source.fd) return 0;
  const size_t waiting = readable_bytes(source.fd.get());
  if (waiting >= default_pipe_bytes / 2 && !std::exchange(source.widened, true)) {
    widen(source.fd.get());
  }
  const ssize_t count =
      log.read_from(source.fd.get(), index == 0 ? channel::output : channel::errors,
                    std::max<size_t>(waiting, 1));
  if (count > 0) return count;
  if (count == 0 || errno != EAGAIN) source.fd.reset();
  return 0;
}

void process_io::queue_input(bytes data, std::function<void()> on_written) {
  if (data.empty() || input_ended_) return on_written();
  input_offset_ += data.size();
  queued_bytes_ += data.size();
  last_input_ = data.view().back();
  if (!is_terminal_ && queued_bytes_ >= default_pipe_bytes &&
      !std::exchange(input_widened_, true)) {
    widen(input_.get());
  }
  queue_.push_back({std::move(data), std::move(on_written)});
  write_input();
}

void process_io::end_input() {
  if (is_terminal_ && !input_ended_) {
    if (std::exchange(ended_at_offset_, input_offset_) == input_offset_) return;  // Said again.
    // Ctrl-D ends the input at the start of a line; elsewhere it only submits the line.
    const bytes keys = bytes::copy_of(last_input_ == '\n' ? "\4" : "\4\4");
    queued_bytes_ += keys.size();
    queue_.push_back({keys, [] {}});
  } else {
    input_ended_ = true;
  }
  write_input();
}

void process_io::write_input() {
  while (!queue_.empty()) {
    input_piece& first = queue_.front();
    const ssize_t count = input_ ? ::write(input_.get(), first.data.data(), first.data.size()) : -1;
    if (count < 0 && input_ && errno == EAGAIN) return;
    const size_t taken = count < 0 ? first.data.size() : count;
    queued_bytes_ -= taken;
    first.data = first.data.after(taken);
    if (!first.data.empty()) return;
    first.on_written();
    queue_.pop_front();
  }
  if (input_ended_) input_.reset();
}

void process_io::resize(const pb::Terminal& size) const {
  const winsize window{static_cast<unsigned short>(size.rows() != 0 ? size.rows() : 24),
                       static_cast<unsigned short>(size.columns() != 0 ? size.columns() : 80), 0,
                       0};
  if (is_terminal_) ::ioctl(input_.get(), TIOCSWINSZ, &window);
}

void process_io::close_output(channel which) {
  outputs_[which == channel::errors ? 1 : 0].fd.reset();
  if (is_terminal_ && !outputs_[0].fd) input_.reset();
}

void process_io::finish() {
  child_ends_ = {};
  input_.reset();
  input_ended_ = true;
  write_input();
  for (size_t index = 0; index < outputs_.size(); ++index) {
    if (!outputs_[index].fd) continue;
    // A terminal tells only of a part of what it holds.
    const size_t held = is_terminal_ ? max_data_bytes : readable_bytes(outputs_[index].fd.get());
    size_t taken = 0;
    while (taken < held) {
      const size_t count = read_output(index);
      if (count == 0) break;
      taken += count;
    }
  }
}

}  // namespace space::guest
