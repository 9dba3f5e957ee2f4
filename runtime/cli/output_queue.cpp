#include "runtime/cli/output_queue.hpp"

#include <fcntl.h>
#include <sys/uio.h>

#include "runtime/client/bulk_memory.hpp"
#include "runtime/os/fd.hpp"

namespace space::cli {
namespace {

int descriptor_of(channel which) {
  return which == channel::errors ? STDERR_FILENO : STDOUT_FILENO;
}

/// Writes what fits, where the kernel can do that for one call. Elsewhere it blocks until all is
/// written or a signal comes.
ssize_t write_some(int fd, const bytes& data) {
  const iovec whole{data.data(), data.size()};
  const ssize_t written = ::pwritev2(fd, &whole, 1, -1, RWF_NOWAIT);
  return written >= 0 ? written : ::write(fd, data.data(), data.size());
}

}  // namespace

void output_queue::push(output_chunk chunk) {
  if (closed_[descriptor_of(chunk.channel)] || chunk.data.empty()) return;
  // With bulk output, a wider pipe means fewer wake-ups. On anything else this fails harmlessly.
  if (chunk.data.size() >= max_data_bytes / 4 && !std::exchange(widened_, true)) {
    ::fcntl(STDOUT_FILENO, F_SETPIPE_SZ, max_data_bytes);
    keep_freed_frames();
  }
  queued_bytes_ += chunk.data.size();
  chunks_.push_back(std::move(chunk));
}

pollfd output_queue::wanted(channel which) const {
  const int fd = descriptor_of(which);
  const bool is_next = !empty() && descriptor_of(chunks_.front().channel) == fd;
  return {.fd = closed_[fd] ? -1 : fd, .events = static_cast<short>(is_next ? POLLOUT : 0)};
}

bool output_queue::advance(channel which, short revents) {
  const bool can_write = (revents & wanted(which).events) != 0;
  if ((revents & (POLLERR | POLLHUP | POLLNVAL)) == 0 && (!can_write || write_first())) return true;
  close(which);
  return false;
}

bool output_queue::write_first() {
  output_chunk& first = chunks_.front();
  const int fd = descriptor_of(first.channel);
  const ssize_t written = write_some(fd, first.data);
  if (written < 0) {
    if (errno == EINTR || errno == EAGAIN) return true;
    if (errno != EPIPE && errno != ECONNRESET && errno != EBADF) {
      write_error_ = os::fail_errno("write to ", fd == STDOUT_FILENO ? "stdout" : "stderr").value();
    }
    return false;
  }
  queued_bytes_ -= written;
  first.data = first.data.after(written);
  if (first.data.empty()) chunks_.pop_front();
  return true;
}

void output_queue::close(channel which) {
  closed_[descriptor_of(which)] = true;
  queued_bytes_ = 0;
  for (output_chunk& chunk : std::exchange(chunks_, {})) push(std::move(chunk));
}

}  // namespace space::cli
