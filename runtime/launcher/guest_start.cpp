#include "runtime/launcher/guest_start.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <csignal>

#include "messages/guest_contract.hpp"
#include "runtime/launcher/confined_child.hpp"
#include "runtime/launcher/diversion.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/units.hpp"

namespace space::launcher {
namespace {

constexpr std::string_view hostname = "space";

result<> pass_through(const std::vector<os::unique_fd>& doors) {
  for (const os::unique_fd& door : doors) SPACE_SYS(::write(door.get(), "0", 1), "join a cgroup");
  return {};
}

/// The workload sees its own cgroup as the root, and the guest stands outside it.
result<> enter_cgroups(const guest_start& start) {
  SPACE_TRY(pass_through(start.doors_to_work));
  SPACE_SYS(::unshare(CLONE_NEWCGROUP), "create a cgroup namespace");
  return pass_through(start.doors_to_guest);
}

/// The same for every sandbox, whoever started spaced and how.
result<> reset_process_state() {
  constexpr std::array<std::pair<int, rlim_t>, 3> soft_limits{
      {{RLIMIT_NOFILE, 16384}, {RLIMIT_STACK, 8 * mebibyte}, {RLIMIT_CORE, 0}}};
  for (const auto& [resource, wanted] : soft_limits) {
    rlimit limit{};
    ::getrlimit(resource, &limit);
    limit.rlim_cur = std::min(wanted, limit.rlim_max);
    SPACE_SYS(::setrlimit(resource, &limit), "set a resource limit");
  }
  for (const int signal : {SIGCHLD, SIGPIPE, SIGINT, SIGTERM, SIGHUP}) {
    std::ignore = std::signal(signal, SIG_DFL);  // The launcher ignores just these.
  }
  SPACE_SYS(::setsid(), "leave the host's terminal");
  return {};
}

/// Leaves exactly the descriptors of guest_contract.hpp open across exec.
result<> lay_out_descriptors(os::unique_fd listener, guest_sockets network,
                             const std::vector<os::unique_fd>& doors) {
  auto null = SPACE_TRY(os::open_at(AT_FDCWD, "/dev/null", O_RDWR, 0, RESOLVE_NO_SYMLINKS));
  std::vector<int> wanted(guest_contract::listener_fd, null.release());
  wanted.insert(wanted.end(),
                {listener.release(), network.resolver.release(), network.outbound.release()});
  for (const os::unique_fd& door : doors) wanted.push_back(door.get());
  // Out of the way first: a source may stand where another is to go.
  for (int& fd : wanted) {
    fd = SPACE_SYS(::fcntl(fd, F_DUPFD_CLOEXEC, first_reserved_fd), "copy a descriptor");
  }
  int target = 0;
  for (const int fd : wanted) SPACE_SYS(::dup2(fd, target++), "place a descriptor");
  SPACE_SYS(::close_range(target, ~0U, CLOSE_RANGE_CLOEXEC), "close descriptors");
  return {};
}

}  // namespace

result<std::string> guest_start::run(os::unique_fd overlay) const {
  SPACE_TRY(enter_cgroups(*this));
  SPACE_TRY(enter_root(overlay.get(), mounts));
  overlay.reset();
  SPACE_SYS(::sethostname(hostname.data(), hostname.size()), "set the host name");
  SPACE_SYS(::setdomainname("", 0), "clear the domain name");
  os::unique_fd listener = SPACE_TRY(os::listen_on(guest_contract::socket_name, 8));
  guest_sockets network = SPACE_TRY(divert_network());
  SPACE_TRY(reset_process_state());
  SPACE_TRY(lay_out_descriptors(std::move(listener), std::move(network), doors_to_work));
  SPACE_TRY(give_up_privileges(filter));

  const std::array<char, 2> door_count{static_cast<char>('0' + doors_to_work.size()), '\0'};
  const std::array<const char*, 1> no_environment{};
  ::execle(guest_contract::path, "space-guest", "serve", door_count.data(), nullptr,
           no_environment.data());
  return os::fail_errno("run space-guest");
}

}  // namespace space::launcher
