#include "runtime/launcher/guest_start.hpp"

#include <sched.h>

#include "messages/guest_contract.hpp"
#include "runtime/os/socket.hpp"

namespace space::launcher {
namespace {

constexpr std::string_view hostname = "space";

/// The workload sees its own cgroup as the root, and the guest stands outside it.
result<> enter_cgroups(const guest_start& start) {
  SPACE_TRY(pass_through(start.doors_to_work));
  SPACE_SYS(::unshare(CLONE_NEWCGROUP), "create a cgroup namespace");
  return pass_through(start.doors_to_guest);
}

}  // namespace

result<std::string> guest_start::run(os::unique_fd overlay) const {
  SPACE_TRY(enter_cgroups(*this));
  SPACE_TRY(enter_root(overlay.get(), mounts));
  overlay.reset();
  SPACE_SYS(::sethostname(hostname.data(), hostname.size()), "set the host name");
  SPACE_SYS(::setdomainname("", 0), "clear the domain name");
  SPACE_TRY(os::become_guest(confinement, SPACE_TRY(os::listen_on(guest_contract::socket_name, 8)),
                             doors_to_work));
  return "";
}

}  // namespace space::launcher
