#include "guest/shepherd.hpp"

#include <malloc.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <utility>

#include "messages/frame.hpp"
#include "messages/guest_contract.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"

namespace space::guest {
namespace {

using kind = shepherd_report::kind;

constexpr int guest_socket = 3;
constexpr size_t max_report_bytes = 8192;

/// On the wire, a serialised pb::Exit follows.
struct report_header {
  kind what;
  pid_t pid;
};

/// Makes only system calls, if `exit` is empty.
void report(kind what, pid_t pid = 0, std::string_view exit = {}) {
  report_header header{what, pid};
  std::array<iovec, 2> pieces{
      {{&header, sizeof header}, {const_cast<char*>(exit.data()), exit.size()}}};
  const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
  ::sendmsg(guest_socket, &message, MSG_NOSIGNAL);
}

void reap_until_alone(pid_t command) {
  siginfo_t child{};
  // Reporting before reaping leaves the status to the guest, should we be killed in between.
  while (::waitid(P_ALL, 0, &child, WEXITED | WNOWAIT | __WALL) == 0) {
    if (child.si_pid == command) {
      report(kind::ended, 0, exit_of_child(child.si_code, child.si_status).SerializeAsString());
      command = 0;
    }
    ::waitpid(child.si_pid, nullptr, __WALL);
  }
}

/// The command's pid, or 0 if it did not start.
result<pid_t> start_next_command() {
  const os::packet order = SPACE_TRY(os::receive_packet(guest_socket));
  const auto& fds = order.descriptors;
  const auto request = SPACE_TRY(parse<pb::Exec>(order.data));
  const auto pid = launch(request, {fds.at(0).get(), fds.at(1).get(), fds.at(2).get()},
                          [] { report(kind::forked, ::getpid()); });
  if (!pid) {
    report(kind::ended, 0, pid.error().SerializeAsString());
  } else if (is_reported_as_running(request)) {
    report(kind::running);
  }
  return pid.value_or(0);
}

[[noreturn]] void become_shepherd(int socket, std::span<const int> cgroup_files, bool is_first) {
  // First, since it may be frozen as it joins, and the node's channel must then be able to close.
  ::dup2(socket, guest_socket);
  if (!cgroup_files.empty()) {
    ::close_range(guest_socket + 1, cgroup_files.front() - 1, 0);
    ::close_range(cgroup_files.back() + 1, ~0U, 0);
  }
  for (const int file : cgroup_files) {
    if (::write(file, "0", 1) != 1) ::_exit(1);
  }
  // In a container the guest shares the workload's memory limit, and must not be the one to die.
  if (cgroup_files.empty())
    std::ignore = os::write_file(AT_FDCWD, "/proc/self/oom_score_adj", "1000");
  ::close_range(guest_socket + 1, ~0U, 0);
  // A plain fork would keep a copy of the guest's logs alive, and look large to the OOM killer.
  const struct mallinfo2 heap = ::mallinfo2();
  if (heap.arena + heap.hblkhd > 1 << 20) {
    ::execl(guest_contract::path, "space-guest", "shepherd", nullptr);
  }
  if (is_first) warm_up();  // It is made while the sandbox waits in the pool.
  shepherd_main();
}

}  // namespace

pb::Exit exit_of_child(int how, int status) {
  pb::Exit exit;
  if (how == CLD_EXITED) {
    exit.set_status(status);
  } else {
    exit.set_reason(pb::Exit::SIGNALLED);
    exit.set_signal(status);
    exit.set_status(128 + status);
  }
  return exit;
}

void shepherd_main() {
  sigset_t everything;
  ::sigfillset(&everything);
  ::sigprocmask(SIG_SETMASK, &everything, nullptr);
  ::prctl(PR_SET_DUMPABLE, 0);
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  ::prctl(PR_SET_NAME, guest_contract::shepherd_name);  // Again, if we have exec'd.
  ::fcntl(guest_socket, F_SETFD, FD_CLOEXEC);
  while (const auto command = start_next_command()) {
    reap_until_alone(*command);
    report(kind::idle);
  }
  ::_exit(0);
}

result<std::unique_ptr<shepherd>> shepherd::spawn(std::span<const int> cgroup_files) {
  os::socket_pair sockets = SPACE_TRY(os::make_socket_pair(SOCK_SEQPACKET));
  SPACE_TRY(os::set_nonblocking(sockets.ours.get()));
  static bool has_spawned = false;
  const bool is_first = !std::exchange(has_spawned, true);
  // In a container it is born among the workload, from which only its name tells it.
  std::array<char, 16> own_name{};
  ::prctl(PR_GET_NAME, own_name.data());
  ::prctl(PR_SET_NAME, guest_contract::shepherd_name);
  const pid_t pid = ::fork();
  if (pid == 0) become_shepherd(sockets.theirs.get(), cgroup_files, is_first);
  ::prctl(PR_SET_NAME, own_name.data());
  if (pid < 0) return os::fail_errno("create a process");
  return std::make_unique<shepherd>(pid, std::move(sockets.ours));
}

result<> shepherd::run(const pb::Exec& request, const standard_fds& fds) const {
  return os::send_packet(fd(), request.SerializeAsString(), fds);
}

std::optional<shepherd_report> shepherd::next_report() const {
  std::array<char, max_report_bytes> buffer;
  const ssize_t size = ::recv(fd(), buffer.data(), buffer.size(), 0);
  if (size < 0 && errno == EAGAIN) return std::nullopt;
  report_header header{};
  if (size < static_cast<ssize_t>(sizeof header)) return shepherd_report{};
  std::memcpy(&header, buffer.data(), sizeof header);
  shepherd_report news{header.what, header.pid, {}};
  news.exit.ParseFromArray(buffer.data() + sizeof header, static_cast<int>(size - sizeof header));
  return news;
}

}  // namespace space::guest
