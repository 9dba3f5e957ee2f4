#include "runtime/os/confinement.hpp"

// glibc's own definitions must come before the kernel's.
#include "runtime/os/tcp.hpp"
//
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>
#include <csignal>

#include "messages/guest_contract.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/units.hpp"

namespace space::os {
namespace {

using guest_contract::congestion_control;
using guest_contract::dns_port;

// What package managers, sudo and servers need. The guest keeps CAP_WAKE_ALARM to itself.
constexpr std::array kept_capabilities{
    CAP_CHOWN,       CAP_DAC_OVERRIDE,     CAP_FOWNER,    CAP_FSETID,  CAP_KILL,
    CAP_SETGID,      CAP_SETUID,           CAP_SETPCAP,   CAP_SETFCAP, CAP_SYS_CHROOT,
    CAP_AUDIT_WRITE, CAP_NET_BIND_SERVICE, CAP_WAKE_ALARM};

struct guest_sockets {
  unique_fd resolver;
  unique_fd outbound;
};

/// The kernel acts on them within the call, and answers only with errors.
result<> send_netlink(int family, const std::string& messages, const char* action) {
  const auto socket = SPACE_FD(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, family), action);
  SPACE_SYS(::send(socket.get(), messages.data(), messages.size(), 0), action);
  struct {
    nlmsghdr header;
    nlmsgerr refusal;
  } answer{};
  ::recv(socket.get(), &answer, sizeof answer, MSG_DONTWAIT);
  if (answer.header.nlmsg_type != NLMSG_ERROR || answer.refusal.error == 0) return {};
  return failure(system_error(-answer.refusal.error, action));
}

result<unique_fd> bound_socket(int type) {
  const sockaddr_in place{AF_INET, htons(dns_port), {htonl(guest_contract::resolver_address)}};
  auto socket =
      SPACE_FD(::socket(AF_INET, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "create a socket");
  SPACE_SYS(::bind(socket.get(), reinterpret_cast<const sockaddr*>(&place), sizeof place),
            "bind the guest's socket");
  return socket;
}

result<guest_sockets> open_guest_sockets() {
  guest_sockets made{SPACE_TRY(bound_socket(SOCK_DGRAM)), SPACE_TRY(bound_socket(SOCK_STREAM))};
  const int outbound = made.outbound.get();
  SPACE_TRY(tune_outbound(outbound));
  SPACE_SYS(::listen(outbound, SOMAXCONN), "listen for outbound connections");
  return made;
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
  if (::getsid(0) != ::getpid()) SPACE_SYS(::setsid(), "leave the host's terminal");
  return {};
}

/// Leaves exactly the descriptors of guest_contract.hpp open across exec.
result<> lay_out_descriptors(unique_fd listener, guest_sockets network,
                             const std::vector<unique_fd>& doors) {
  auto null = SPACE_TRY(open_at(AT_FDCWD, "/dev/null", O_RDWR, 0, RESOLVE_NO_SYMLINKS));
  std::vector<int> wanted(guest_contract::listener_fd, null.release());
  wanted.insert(wanted.end(),
                {listener.release(), network.resolver.release(), network.outbound.release()});
  for (const unique_fd& door : doors) wanted.push_back(door.get());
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

result<> divert_network(const confinement& plan) {
  SPACE_TRY(send_netlink(NETLINK_ROUTE, plan.routes, "set up the loopback interface"));
  return send_netlink(NETLINK_NETFILTER, plan.rules,
                      "add an nftables rule (the kernel needs nf_tables and nft_tproxy)");
}

result<> tune_outbound(int listener) {
  constexpr int max_unsent_bytes = 256 << 10;  // So that a stalled connection holds little.
  tune_tcp(listener);
  ::setsockopt(listener, IPPROTO_TCP, TCP_CONGESTION, congestion_control,
               std::strlen(congestion_control));
  set_option(listener, IPPROTO_TCP, TCP_NOTSENT_LOWAT, max_unsent_bytes);
  SPACE_SYS(set_option(listener, IPPROTO_IP, IP_TRANSPARENT, 1), "accept any address");
  return {};
}

result<> give_up_privileges(const confinement& plan) {
  const sock_fprog program{static_cast<uint16_t>(plan.filter.size() / sizeof(sock_filter)),
                           reinterpret_cast<sock_filter*>(const_cast<char*>(plan.filter.data()))};
  SPACE_SYS(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program),
            "install the seccomp filter");
  uint64_t kept = 0;
  for (const int capability : kept_capabilities) kept |= uint64_t{1} << capability;
  for (int capability = 0; capability < 64; ++capability) {
    if ((kept >> capability & 1) != 0 || ::prctl(PR_CAPBSET_DROP, capability) == 0) continue;
    if (errno == EINVAL) break;  // Past the kernel's last.
    return fail_errno("drop a capability");
  }
  const auto low = static_cast<uint32_t>(kept);
  const auto high = static_cast<uint32_t>(kept >> 32);
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{{{low, low, 0}, {high, high, 0}}};
  SPACE_SYS(::syscall(SYS_capset, &header, sets.data()), "drop capabilities");
  return {};
}

result<> become_guest(const confinement& plan, unique_fd listener,
                      const std::vector<unique_fd>& cgroup_doors) {
  SPACE_TRY(divert_network(plan));
  guest_sockets network = SPACE_TRY(open_guest_sockets());
  SPACE_TRY(reset_process_state());
  SPACE_TRY(lay_out_descriptors(std::move(listener), std::move(network), cgroup_doors));
  SPACE_TRY(give_up_privileges(plan));
  const std::array<char, 2> door_count{static_cast<char>('0' + cgroup_doors.size()), '\0'};
  const std::array<const char*, 1> no_environment{};
  ::execle(guest_contract::path, "space-guest", "serve", door_count.data(), nullptr,
           no_environment.data());
  return fail_errno("run space-guest");
}

}  // namespace space::os
