#include "runtime/launcher/confined_child.hpp"

#include <grp.h>
#include <poll.h>
#include <sched.h>
#include <sys/syscall.h>

#include <array>
#include <csignal>

#include "messages/frame.hpp"
#include "runtime/launcher/id_ranges.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"

namespace space::launcher {
namespace {

constexpr int namespaces =
    CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;

// A lane has one child at a time on its memory.
alignas(16) std::array<char, 1 << 20> child_stack;

void set_effective_ids(uid_t id) {
  // Root can always do this, and nothing would be safe if it failed.
  if (::setresgid(-1, id, -1) != 0 || ::setresuid(-1, id, -1) != 0) std::abort();
}

void wait_until_readable(int fd) {
  pollfd readable{fd, POLLIN, 0};
  while (::poll(&readable, 1, -1) != 1) {
  }
}

}  // namespace

acting_as::acting_as(uid_t id) { set_effective_ids(id); }
acting_as::~acting_as() { set_effective_ids(0); }

confined_child::~confined_child() {
  if (pidfd_) std::ignore = kill_and_wait(pidfd_.get());
}

result<> confined_child::start(uid_t first_host_id) {
  os::socket_pair sockets = SPACE_TRY(os::make_socket_pair(SOCK_SEQPACKET));
  const auto theirs = SPACE_FD(
      ::fcntl(sockets.theirs.get(), F_DUPFD_CLOEXEC, os::first_reserved_fd), "copy a socket");
  sockets.theirs.reset();
  socket_ = std::move(sockets.ours);
  child_socket_ = theirs.get();

  int pidfd = -1;
  pid_t pid = 0;
  {
    // The namespaces' owner is charged for their inotify instances, processes and the like.
    const acting_as owner(first_host_id);
    const int flags = namespaces | CLONE_PIDFD | SIGCHLD | (borrows_memory_ ? CLONE_VM : 0);
    pid =
        SPACE_SYS(::clone(child_main, child_stack.end(), flags, this, &pidfd), "create namespaces");
  }
  pidfd_.reset(pidfd);

  const auto process =
      SPACE_TRY(os::open_at(AT_FDCWD, concat("/proc/", pid), O_PATH | O_DIRECTORY));
  const std::string map = concat("0 ", first_host_id, ' ', ids_per_range);
  SPACE_TRY(os::write_file(process.get(), "uid_map", map));
  SPACE_TRY(os::write_file(process.get(), "gid_map", map));
  user_namespace_ = SPACE_TRY(os::open_at(process.get(), "ns/user", O_RDONLY));
  return {};
}

int confined_child::child_main(void* self) {
  auto& child = *static_cast<confined_child*>(self);
  // The parent still runs, perhaps on this memory: only system calls until it waits for us.
  ::close(child.socket_.get());
  wait_until_readable(child.child_socket_);
  {
    const auto outcome = child.run_body();
    const std::string report =
        outcome ? '+' + *outcome : '-' + to_reply(outcome.error()).SerializeAsString();
    std::ignore = os::send_packet(child.child_socket_, report);
  }
  ::_exit(0);
}

result<std::string> confined_child::run_body() {
  os::unique_fd root_mount =
      std::move(SPACE_TRY(os::receive_packet(child_socket_)).descriptors.at(0));
  SPACE_SYS(::setgroups(0, nullptr), "drop groups");
  SPACE_SYS(::setresgid(0, 0, 0), "become the sandbox's root");
  SPACE_SYS(::setresuid(0, 0, 0), "become the sandbox's root");
  return work_(std::move(root_mount));
}

result<std::string> confined_child::finish(int root_mount) {
  SPACE_TRY(os::send_packet(socket_.get(), "", std::array{root_mount}));
  // Its end closes at exit or exec, and only then is the memory ours again.
  pollfd closed{socket_.get(), POLLRDHUP, 0};
  while (::poll(&closed, 1, -1) != 1) {
  }
  const auto report = os::receive_packet(socket_.get());
  if (!report) return std::string();
  std::string rest = report->data.substr(1);
  if (report->data.starts_with('+')) return rest;
  return failure(to_error(SPACE_TRY(parse<pb::Reply>(rest)).error()));
}

result<> kill_and_wait(int pidfd, const std::function<void()>& after_signal) {
  constexpr int patience_ms = 120'000;  // Unmounting flushes the pool.
  ::syscall(SYS_pidfd_send_signal, pidfd, SIGKILL, nullptr, 0);
  if (after_signal) after_signal();
  pollfd ended{pidfd, POLLIN, 0};
  if (SPACE_SYS(::poll(&ended, 1, patience_ms), "wait for a process") == 1) return {};
  return fail(code::INTERNAL, "a killed process is stuck in the kernel");
}

}  // namespace space::launcher
