#include "runtime/launcher/sandboxes.hpp"

#include <sched.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <set>
#include <thread>

#include "messages/guest_contract.hpp"
#include "messages/ids.hpp"
#include "runtime/launcher/confined_child.hpp"
#include "runtime/launcher/guest_start.hpp"
#include "runtime/launcher/id_ranges.hpp"
#include "runtime/launcher/process_restore.hpp"
#include "runtime/launcher/process_status.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"

namespace space::launcher {
namespace {

/// The guest's socket is abstract, so only a socket of its network namespace can reach it.
result<os::unique_fd> connect_through(const host& here, int guest_pidfd) {
  result<os::unique_fd> socket;
  SPACE_TRY(in_network_of(here, guest_pidfd, [&] {
    socket = os::connect_to(guest_contract::socket_name);
    return result<>();
  }));
  return socket;
}

void kill_workload(const host& here, const std::string& id, uint32_t id_range) {
  const uid_t first_host_id = first_id_of(here.first_id, id_range);
  for (const pid_t pid : here.cgroups.work_processes(id)) {
    const os::unique_fd pidfd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
    if (process_status(pid).user() - first_host_id < ids_per_range)  // The pid is still theirs.
      ::syscall(SYS_pidfd_send_signal, pidfd.get(), SIGKILL, nullptr, 0);
  }
}

result<> end_processes(const host& here, const std::string& id,
                       const std::optional<running_guest>& guest) {
  // The end of PID 1 ends all the others, though on cgroups v1 not while they are frozen. Nor may
  // the thaw let them run for a moment: their files may have to match a snapshot.
  const auto thaw = [&] {
    if (guest && here.cgroups.is_told_to_freeze(id)) kill_workload(here, id, guest->id_range);
    std::ignore = here.cgroups.freeze(id, false);
  };
  if (guest) {
    SPACE_TRY(kill_and_wait(guest->pidfd.get(), thaw));
  } else {
    thaw();
  }
  return here.cgroups.remove(id);
}

/// Unmounting an overlay commits the pool. Lanes that do so on the same beat share one commit.
void await_other_unmounts() {
  constexpr std::chrono::milliseconds beat(16);
  std::this_thread::sleep_for(beat - std::chrono::steady_clock::now().time_since_epoch() % beat);
}

result<os::unique_fd> restore(const host& here, const std::string& id,
                              const pb::StartSandbox& request) {
  if (!is_hex(request.processes_from()) || !request.has_files())
    return fail(code::INVALID, "a bad snapshot id, or processes without their files");
  SPACE_TRY(here.cgroups.create(id));
  SPACE_TRY(here.files.reopen_volume(id));
  if (!request.is_fresh_clone()) SPACE_TRY(match_volume_to(here, id, request.processes_from()));
  SPACE_TRY(restore_processes(here, id, request));
  return connect_to_guest(here, id);
}

result<os::unique_fd> build(const host& here, const std::string& id,
                            const pb::StartSandbox& request) {
  SPACE_TRY(here.cgroups.create(id));
  SPACE_TRY(request.has_files()
                ? here.files.reopen_volume(id)
                : here.files.create_volume(id, request.template_digest(), request.id_range()));
  SPACE_TRY(limit_sandbox(here, id, request.limits(), request.keeps_disk_limit()));

  const guest_start start{plan_mounts(id, request.machine_id(), here.cgroups),
                          SPACE_TRY(here.cgroups.doors_to_work(id)),
                          SPACE_TRY(here.cgroups.doors_to_guest(id)), here.confinement};
  confined_child guest([&](os::unique_fd root) { return start.run(std::move(root)); }, true);
  const uid_t first_host_id = first_id_of(here.first_id, request.id_range());
  SPACE_TRY(guest.start(first_host_id));
  const auto overlay = SPACE_TRY(make_overlay(id, request, guest.user_namespace(), first_host_id));
  SPACE_TRY(guest.finish(overlay.get()));
  auto socket = SPACE_TRY(connect_through(here, guest.pidfd()));
  guest.release();
  return socket;
}

}  // namespace

result<> in_network_of(const host& here, int guest_pidfd, const std::function<result<>()>& work) {
  SPACE_SYS(::setns(guest_pidfd, CLONE_NEWNET), "enter the sandbox's network");
  result<> done = work();
  if (::setns(here.network_namespace.get(), CLONE_NEWNET) != 0) std::abort();
  return done;
}

std::optional<running_guest> find_guest(const host& here, const std::string& id) {
  const auto candidates = [&] {
    return is_in_machine(id) ? here.cgroups.work_processes(id) : here.cgroups.guest_processes(id);
  };
  for (const pid_t pid : candidates()) {
    os::unique_fd pidfd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
    const process_status status(pid);
    // A new shepherd is in this cgroup too, for a moment.
    if (!pidfd || status.pid_in_sandbox() != 1) continue;
    // Still listed, so the descriptor is not for a stranger that was given the same pid.
    if (std::ranges::count(candidates(), pid) == 0) continue;
    return running_guest{pid, std::move(pidfd), (status.user() - here.first_id) / ids_per_range};
  }
  return std::nullopt;
}

result<os::unique_fd> start_sandbox(const host& here, const std::string& id,
                                    const pb::StartSandbox& request) {
  if (!is_hex(request.template_digest()) || request.id_range() < first_sandbox_range ||
      request.id_range() >= range_count) {
    return fail(code::INVALID, "a bad template digest or id range");
  }
  // Two overlays on one volume would corrupt it.
  if (request.has_files()) SPACE_TRY(stop_sandbox(here, id));
  auto socket =
      request.processes_from().empty() ? build(here, id, request) : restore(here, id, request);
  if (!socket)
    std::ignore = request.has_files() ? stop_sandbox(here, id) : destroy_sandbox(here, id);
  return socket;
}

result<> refit_sandbox(const host& here, const std::string& id, const pb::Refit& request) {
  if (request.snapshot().empty()) return identify_sandbox(here, id, request.like().machine_id());
  if (!is_hex(request.snapshot()) || !is_hex(request.like().template_digest())) {
    return fail(code::INVALID, "a bad snapshot id or template digest");
  }
  const auto guest = find_guest(here, id);
  if (!guest) return fail(code::SANDBOX_LOST, "its sandbox has ended");
  const uid_t first_host_id = first_id_of(here.first_id, guest->id_range);
  const auto ids =
      SPACE_TRY(os::open_at(AT_FDCWD, concat("/proc/", guest->pid, "/ns/user"), O_RDONLY));
  SPACE_TRY(here.files.delete_volume(id, guest->id_range));
  SPACE_TRY(here.files.clone_snapshot(request.snapshot(), id));
  SPACE_TRY(here.files.reopen_volume(id));
  SPACE_TRY(limit_sandbox(here, id, request.like().limits()));
  const auto overlay = SPACE_TRY(make_overlay(id, request.like(), ids.get(), first_host_id));
  return replace_root(guest->pidfd.get(), overlay.get(), request.like().machine_id(),
                      first_host_id);
}

result<> identify_sandbox(const host& here, const std::string& id, const std::string& machine_id) {
  const auto guest = find_guest(here, id);
  if (!guest) return fail(code::SANDBOX_LOST, "its sandbox has ended");
  return replace_machine_id(guest->pidfd.get(), machine_id,
                            first_id_of(here.first_id, guest->id_range));
}

result<os::unique_fd> connect_to_guest(const host& here, const std::string& id) {
  if (const auto guest = find_guest(here, id)) {
    auto socket = connect_through(here, guest->pidfd.get());
    const int cause = socket ? 0 : socket.error().system_error;
    if (cause != ESRCH && cause != ECONNREFUSED) return socket;
  }
  return fail(code::SANDBOX_LOST, "its sandbox has ended");
}

result<> limit_sandbox(const host& here, const std::string& id, const pb::Limits& limits,
                       bool keeps_disk_limit) {
  SPACE_TRY(here.cgroups.set_limits(id, limits));
  if (is_in_machine(id)) return {};  // The size of its disk is the limit.
  return here.files.limit_volume(id, limits.disk_bytes(), keeps_disk_limit);
}

result<> stop_sandbox(const host& here, const std::string& id) {
  return end_processes(here, id, find_guest(here, id));
}

result<> destroy_sandbox(const host& here, const std::string& id) {
  const auto guest = find_guest(here, id);
  if (!guest || is_in_machine(id)) {
    SPACE_TRY(end_processes(here, id, guest));
    return here.files.delete_volume(id, std::nullopt);
  }
  {
    const auto mounts = os::open_at(AT_FDCWD, concat("/proc/", guest->pid, "/ns/mnt"), O_RDONLY);
    SPACE_TRY(end_processes(here, id, guest));
    if (!here.files.is_volatile(id)) await_other_unmounts();
  }
  return here.files.delete_volume(id, guest->id_range);
}

result<std::vector<pb::FoundSandbox>> list_sandboxes(const host& here) {
  std::set<std::string> ids;
  for (std::string& id : SPACE_TRY(here.cgroups.list())) ids.insert(std::move(id));
  for (std::string& id : SPACE_TRY(os::list_folder(here.files.volumes())))
    ids.insert(std::move(id));
  std::vector<pb::FoundSandbox> found;
  for (const std::string& id : ids) {
    found.emplace_back().set_id(id);
    if (const auto guest = find_guest(here, id)) {
      found.back().set_id_range(guest->id_range);
    }
  }
  return found;
}

}  // namespace space::launcher
