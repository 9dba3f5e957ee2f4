// space-guest: PID 1 of every sandbox.
#include <linux/capability.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>

#include <csignal>
#include <numeric>

#include "guest/container_entry.hpp"
#include "guest/node_channel.hpp"
#include "guest/transfer.hpp"
#include "messages/guest_contract.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"

namespace space::guest {
namespace {

/// The kernel already drops signals to PID 1. This closes the other ways in which root inside the
/// sandbox could harm a process of the same user.
result<> protect_from_workload() {
  SPACE_SYS(::prctl(PR_SET_DUMPABLE, 0), "forbid tracing");
  // prlimit needs all three of the target's group ids to match the caller's.
  SPACE_SYS(::setresgid(0, 0, 65535), "set the saved group id");
  // renice and taskset need every capability that the target has. This one grants nothing here.
  SPACE_SYS(::prctl(PR_CAPBSET_DROP, CAP_WAKE_ALARM), "narrow the capabilities");
  return {};
}

void let_the_launcher_allow_dumps() {
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  action.sa_sigaction = [](int signal, siginfo_t* sender, void* /*context*/) {
    if (sender->si_pid != 0) return;
    if (signal == guest_contract::undumpable_signal) ::prctl(PR_SET_DUMPABLE, 0);
    // No sender can claim SI_TKILL. SI_USER with no pid is also what the kernel says of anyone's
    // signal once the queue is full.
    if (signal == guest_contract::dumpable_signal && sender->si_code == SI_TKILL)
      ::prctl(PR_SET_DUMPABLE, 1);
  };
  ::sigaction(guest_contract::dumpable_signal, &action, nullptr);
  ::sigaction(guest_contract::undumpable_signal, &action, nullptr);
}

result<os::unique_fd> watch_children() {
  sigset_t blocked;
  ::sigemptyset(&blocked);
  ::sigaddset(&blocked, SIGCHLD);
  ::sigprocmask(SIG_BLOCK, &blocked, nullptr);
  return SPACE_FD(::signalfd(-1, &blocked, SFD_CLOEXEC | SFD_NONBLOCK), "watch children");
}

/// The workload can connect too, but only the node is outside the PID namespace.
os::unique_fd accept_node() {
  os::unique_fd socket(::accept4(guest_contract::listener_fd, nullptr, nullptr, SOCK_CLOEXEC));
  const auto peer = os::peer_of(socket.get());
  return peer && peer->pid == 0 ? std::move(socket) : os::unique_fd();
}

result<> serve(size_t cgroup_count) {
  if (::getpid() != 1) return fail(code::INVALID, "only spaced starts this, as a sandbox's PID 1");
  SPACE_TRY(protect_from_workload());
  let_the_launcher_allow_dumps();
  os::unique_fd child_signals = SPACE_TRY(watch_children());
  std::vector<int> cgroup_files(cgroup_count);
  std::iota(cgroup_files.begin(), cgroup_files.end(), guest_contract::first_cgroup_fd);
  shepherd_pool shepherds(std::move(cgroup_files));
  shepherds.give_back(SPACE_TRY(shepherds.take()));

  process_table processes(std::move(shepherds), std::move(child_signals));
  gateway network;
  std::unique_ptr<node_channel> node;
  os::poll_set waits;
  for (;;) {
    if (node && node->is_closed()) node.reset();
    if (node) {
      node->advance(waits);
    } else {
      // Not while the node is there: the workload must not be able to keep us busy.
      waits.watch(guest_contract::listener_fd, POLLIN, [&] {
        if (auto socket = accept_node()) {
          ::prctl(PR_SET_DUMPABLE, 0);  // The launcher may have died during a dump.
          node = std::make_unique<node_channel>(std::move(socket), processes, network);
        }
      });
    }
    network.advance(waits);
    processes.advance(waits);
    waits.wait_and_handle();
  }
}

}  // namespace
}  // namespace space::guest

int main(int count, char** values) {
  using namespace space;
  // Frame buffers are reused, not mapped and unmapped each time.
  ::mallopt(M_MMAP_THRESHOLD, 2 * max_data_bytes);
  ::mallopt(M_TRIM_THRESHOLD, 4 * stream_window);
  const std::span<char* const> arguments(values + 1, count - 1);
  const std::string_view role = arguments.empty() ? "" : arguments[0];
  if (role == "upload" || role == "download" || role == "connect" || role == "files")
    return guest::transfer_main(arguments);
  if (role == "show-root" && ::getpid() == 1) return guest::show_root() ? 0 : 1;
  if (role == "shepherd") guest::shepherd_main();
  result<> served = fail(code::INVALID, "only spaced starts this program");
  if (role == "enter" && ::getpid() == 1) served = guest::enter_container();
  if (role == "serve" && arguments.size() == 2)
    served = guest::serve(to_number(arguments[1]).value_or(0));
  std::ignore = os::write_all(STDERR_FILENO, concat("space-guest: ", served.error().message, '\n'));
  return 1;
}
